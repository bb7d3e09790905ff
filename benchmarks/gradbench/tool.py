"""satgrad as a GradBench tool: one JSON message a line on stdin, one reply a line on stdout."""

import json
import sys
import time

from evals import EVALS


def timed(name, call):
    start = time.perf_counter_ns()
    result = call()
    return result, {"name": name, "nanoseconds": time.perf_counter_ns() - start}


def find(table, name, kind):
    if name not in table:
        raise LookupError(f"there is no {kind} {name!r}; there are: {', '.join(table)}")
    return table[name]


def define(message):
    find(EVALS, message["module"], "eval")
    return {}


def evaluate(message):
    """Kernels are compiled for their arguments' types, so a first run, reported as `prepare`, does that."""
    data = message["input"]
    tasks = find(EVALS, message["module"], "eval")(data)
    task = find(tasks, message["function"], "function")
    settings = {"min_runs": 1, "min_seconds": 1} | data if isinstance(data, dict) else {"min_runs": 1, "min_seconds": 0}
    result, preparation = timed("prepare", task.run)
    timings, elapsed = [], 0
    while len(timings) < settings["min_runs"] or elapsed < settings["min_seconds"] * 1e9:
        result, timing = timed("evaluate", task.run)
        timings.append(timing)
        elapsed += timing["nanoseconds"]
    return {"output": task.encode(result), "timings": [preparation, *timings]}


def reply_to(message):
    """A line of JSON. A failure, such as a NaN that JSON cannot hold, is a reply and not the end of the run."""
    reply = {"id": message["id"]}
    handler = {"define": define, "evaluate": evaluate}.get(message.get("kind"))
    if handler is None:
        return json.dumps(reply | {"tool": "satgrad"} if message.get("kind") == "start" else reply)
    try:
        return json.dumps(reply | {"success": True} | handler(message), allow_nan=False)
    except Exception as error:
        return json.dumps(reply | {"success": False, "error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    for line in filter(str.strip, sys.stdin):
        print(reply_to(json.loads(line)), flush=True)
