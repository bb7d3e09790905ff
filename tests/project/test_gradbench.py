import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

TOOL = Path(__file__).parents[2] / "benchmarks/gradbench/tool.py"


def evaluate(module, function, given):
    return {"kind": "evaluate", "module": module, "function": function, "input": given}


def test_the_tool_speaks_the_protocol(tmp_path):
    x = [0.5, -1.0, 2.0]
    messages = [
        {"kind": "start", "eval": "lse"},
        {"kind": "define", "module": "lse"},
        evaluate("lse", "gradient", {"x": x, "min_runs": 3, "min_seconds": 0}),
        {"kind": "analysis", "of": 2, "valid": True},
        evaluate("lse", "primal", {"x": x, "min_seconds": 0.01}),
        evaluate("hello", "double", 4.0),
        {"kind": "define", "module": "absent"},
        evaluate("lse", "absent", {"x": x}),
        evaluate("hello", "square", 1e200),  # JSON has no infinity.
    ]
    lines = "".join(json.dumps({"id": number} | message) + "\n" for number, message in enumerate(messages))
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, TOOL], input=lines, text=True, cwd=tmp_path, env=environment)
    replies = list(map(json.loads, output.splitlines()))
    start, defined, gradient, analysis, primal, double, *failures = replies

    def runs(reply):
        return [timing["nanoseconds"] for timing in reply["timings"] if timing["name"] == "evaluate"]

    assert [reply["id"] for reply in replies] == list(range(len(messages)))
    assert start["tool"] == "satgrad" and defined == {"id": 1, "success": True} and analysis == {"id": 3}
    np.testing.assert_allclose(gradient["output"], scipy.special.softmax(x))
    assert primal["output"] == pytest.approx(scipy.special.logsumexp(x)) and double["output"] == 8.0
    assert len(runs(gradient)) == 3 and sum(runs(primal)[:-1]) < 1e7 <= sum(runs(primal))
    assert all(reply["success"] is False and reply["error"] for reply in failures)
