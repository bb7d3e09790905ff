"""The differential fuzzer: `make fuzz`. docs/testing.md has the method.

Each run goes on from the last seed in its folder's ledger. A failure is shrunk, and left there as a test.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import re
import resource
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from fuzz.cases import drawn
from fuzz.properties import Invalid
from fuzz.shrinking import shrunk

import satgrad as sg

MOST_SECONDS, MOST_BYTES = 120, 8 * 2**30  # Of processor time and of address space, for one case.
NUMBAS_SLOWNESS = 10
CASES_PER_WORKER = 500
REFUSALS = (sg.UnsupportedError, sg.NotDifferentiableError, sg.LimitError)
TEST = '''"""{kind}"""

from fuzz.cases import Case

SOURCE = """
{case.source}"""


def test_seed_{case.seed}():
    options = {case.options}
    Case({case.check!r}, {case.seed}, SOURCE, options, {case.is_perturbed}, {case.is_compiled}, {case.on_both}).run()
'''


class Outcome(NamedTuple):
    verdict: str  # "agreed", "failed", "refused", or "idle" if no point allowed a comparison.
    kind: str = ""  # Two failures of one kind are taken for the same fault.
    comparisons: int = 0
    seconds: float = 0.0


def _within_time(case):
    """The system ends the worker if the case takes too long, or waits for ever."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS * (NUMBAS_SLOWNESS if case.on_both else 1))
    signal.alarm(20 * MOST_SECONDS)
    return attempt(case)


def attempt(case):
    started = time.process_time()
    try:
        _require_ending(case)
        comparisons = case.run()
        outcome = Outcome("agreed" if comparisons else "idle", comparisons=comparisons)
    except Invalid:
        outcome = Outcome("idle")
    except REFUSALS as error:
        outcome = Outcome("refused", error.cause)
    except (Exception, pytest.fail.Exception) as error:
        outcome = Outcome("failed", _kind_of(error))
    return outcome._replace(seconds=round(time.process_time() - started, 2))


def _require_ending(case):
    """Shrinking may have taken the end out of a loop."""
    if case.source.count("while ") != len(re.findall(r"while (k\d+) < .*\n *\1 \+= 1", case.source)):
        raise Invalid


def _kind_of(error):
    while error.__cause__:
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    first_line = str(error).strip().partition("\n")[0]
    text = re.sub(r"<program \w+>|[\d.e-]*\d", "_", first_line.partition("(")[0])[:100]
    return f"{type(error).__name__} in {frame.name}: {text}"


def _prepare():
    """Ctrl-C is for the parent. Here it would look like a crash."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore", SyntaxWarning)  # Python's remarks on the programs with a mistake.
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


class Worker:
    """Runs cases in another process, so that a crash or a hang is only a result."""

    def __init__(self):
        self.pool, self.served = None, 0
        os.environ["MALLOC_PERTURB_"] = "128"  # glibc then fills fresh memory with what reads as a huge float.

    def __call__(self, case):
        if self.served % CASES_PER_WORKER == 0:
            self.close()
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
        self.served += 1
        try:
            return self.pool.submit(_within_time, case).result()
        except BrokenExecutor:
            self.served = 0
            return Outcome("failed", "the process crashed or ran out of time")

    def close(self):
        if self.pool:
            self.pool.shutdown()


def version():
    """A digest of the compiler's source. Counts are kept apart by it, so that a change starts them again."""
    files = sorted(path for path in Path(sg.__file__).parent.rglob("*") if path.suffix in (".py", ".rules"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def summary(title, records):
    verdicts = Counter(record["verdict"] for record in records)
    agreed = [record for record in records if record["verdict"] == "agreed"]
    compiled, on_both = (sum(record[key] for record in agreed) for key in ("is_compiled", "on_both"))
    comparisons, seconds = (sum(record[key] for record in records) for key in ("comparisons", "seconds"))
    return (
        f"{title}: {len(records):,} programs in {seconds:,.0f} s; {verdicts['agreed']:,} agreed "
        f"({compiled:,} as machine code, {on_both:,} on both back ends) in {comparisons:,} comparisons, "
        f"{verdicts['failed']} failed, {verdicts['refused']} were refused, {verdicts['idle']} had no usable point"
    )


def parse_arguments(words):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run (default: 1000)")
    parser.add_argument("--seed", type=int, help="the first seed (default: the next one in the ledger)")
    parser.add_argument("--compile-every", type=int, default=2, metavar="N", help="machine code for 1 seed in N")
    parser.add_argument("--both-every", type=int, default=20, metavar="N", help="both back ends for 1 seed in N")
    parser.add_argument("--shrink", type=int, default=300, metavar="N", help="the most attempts to shrink a failure")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many at once (default: every core)")
    parser.add_argument("--folder", type=Path, default=Path(".fuzz"), help="for the ledger and the failing tests")
    return parser.parse_args(words)


def try_seed(seed, worker, arguments):
    """Its line of the ledger. A failure is reported and shrunk at once."""
    on_both = seed % arguments.both_every == 0
    case = drawn(seed, is_compiled=on_both or seed % arguments.compile_every == 0, on_both=on_both)
    outcome = worker(case)
    if outcome.verdict in ("failed", "refused"):
        print(f"seed {seed}, {case.check}, {outcome.verdict}: {outcome.kind}", flush=True)
    if outcome.verdict == "failed":
        small = shrunk(case, lambda other: worker(other)[:2] == outcome[:2], arguments.shrink)
        path = arguments.folder / f"test_seed_{seed}.py"
        path.write_text(TEST.format(kind=outcome.kind.replace('"', "'"), case=small), encoding="utf-8")
        print(f"    pytest {path}", flush=True)
    return {"seed": seed, "check": case.check, "is_compiled": case.is_compiled, "on_both": on_both} | outcome._asdict()


def results(seeds, arguments):
    """In the order of the seeds, so that an interrupted run leaves no gap in the ledger."""
    workers = defaultdict(Worker)
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        yield from pool.map(lambda seed: try_seed(seed, workers[threading.get_ident()], arguments), seeds)
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers.values():
            worker.close()


def main(words=None):
    arguments, current = parse_arguments(words), version()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with (arguments.folder / "ledger.jsonl").open("a+", buffering=1) as ledger:
        ledger.seek(0)
        earlier, records = [json.loads(line) for line in ledger], []
        first = max((record["seed"] + 1 for record in earlier), default=0) if arguments.seed is None else arguments.seed
        with contextlib.suppress(KeyboardInterrupt):
            for record in results(range(first, first + arguments.count), arguments):
                records.append(record | {"version": current})
                print(json.dumps(records[-1]), file=ledger)
    latest = {record["seed"]: record for record in (*earlier, *records) if record["version"] == current}
    print(summary("This run", records), summary("This version", list(latest.values())), sep="\n")
    return any(record["verdict"] == "failed" for record in records)


if __name__ == "__main__":
    sys.exit(main())
