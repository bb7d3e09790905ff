"""Functions that were typed rather than saved, and functions that other processes run."""

import ast
import json
import linecache
import os
import pickle
import subprocess
import sys

import pytest

import satgrad as sg
from satgrad.driver import dispatch

MODEL = """\
import dataclasses, numpy as np, satgrad as sg
PASSWORD = "swordfish"
SCALE = np.array([2.0])
@dataclasses.dataclass
class Line:
    slope: float
    def at(self, x):
        return self.slope * x

def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)

def loss(line, x):
    total = 0.0
    for k in range(2):
        total += helpers["square"](line.at(x))
    return SCALE[0] * total + power(line.slope, 3)

helpers = {
    "square": lambda y: y * y,
}
"""
SHOW = "print('slope', sg.grad(loss)(Line(3.0), 0.5).slope)\n"
SLOPE = "slope 33.0"  # The derivative of s**2 + s**3 at 3.


@pytest.fixture(autouse=True)
def children_run_kernels_as_python(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")


def python(*args, **settings):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=250, **settings)
    return done.stdout + done.stderr


def test_python_dash_c():
    assert SLOPE in python("-Bc", MODEL + SHOW, "-c", "an argument")


def test_a_script_on_standard_input(tmp_path):
    (tmp_path / "script").write_text(MODEL + SHOW, encoding="utf-8-sig", newline="\r\n")
    with (tmp_path / "script").open() as script:
        assert SLOPE in python(stdin=script)


def test_a_pipe_is_refused_with_the_remedy():
    said = python(input="import satgrad as sg\ndef f(x): return x * x if x else x\nsg.grad(f)(1.0)")
    assert "<stdin>:2" in said and "no source text for `f`" in said and "python -c" in said


def test_the_prompt_on_a_terminal(tmp_path):
    pytest.importorskip("readline")
    pexpect = pytest.importorskip("pexpect")
    environment = os.environ | {"HOME": str(tmp_path), "TERM": "dumb", "PYTHON_BASIC_REPL": "1"}
    prompt = pexpect.spawn(sys.executable, ["-q"], env=environment, encoding="utf-8", timeout=250)
    prompt.delaybeforesend = None
    newer_but_unused = "kept = power\ndef power(x, n):\n    return 0.0\n\npower = kept\n"
    for line in (MODEL + newer_but_unused + SHOW + "exit()").splitlines():
        prompt.expect_exact([">>> ", "... "])
        prompt.sendline(line)
        if SLOPE in prompt.before:
            break
    prompt.close()
    assert SLOPE in prompt.before


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Runs a cell on a real kernel, and gives what it printed and displayed."""
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client.manager")
    spec = tmp_path / "kernels" / "tested"
    spec.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "tested", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel = manager.KernelManager(kernel_name="tested", ip="127.0.0.1")
    kernel.start_kernel()
    client = kernel.client()

    def run(cell):
        shown = {"text": ""}

        def hear(message):
            shown["text"] += message["content"].get("text", "")
            shown.update(message["content"].get("data", {}))

        reply = client.execute_interactive(cell, output_hook=hear, timeout=250)["content"]
        assert reply["status"] == "ok", reply["evalue"]
        return shown

    try:
        client.start_channels()
        client.wait_for_ready(250)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()


def test_a_notebook(notebook):
    notebook(MODEL)
    assert SLOPE in notebook(SHOW)["text"]
    notebook("%%time\n\ndef cube(x):\n    return x**3")
    assert notebook("sg.grad(cube)(2.0)")["text/plain"] == "12.0"
    notebook("%env EDITED=1\nawait __import__('asyncio').sleep(0)\ndef cube(x):\n    return np.abs(x) * x * x")
    assert notebook("sg.grad(cube)(-2.0)")["text/plain"] == "-12.0"
    assert "d abs/dx" in notebook("sg.grad(cube).inspect(2.0)")["text/html"]

    pytest.importorskip("joblib")
    task = "joblib.delayed(lambda s: sg.grad(loss)(Line(s), 0.5).slope)(3.0)"
    assert notebook(f"import joblib\njoblib.Parallel(n_jobs=2)([{task}])")["text/plain"] == "[33.0]"


def sent_from_a_session(expression):
    """A pickle from a process whose source this one has never seen."""
    program = f"{MODEL}import cloudpickle\nprint(cloudpickle.dumps({expression}))"
    return ast.literal_eval(python("-c", program))


def test_copies_on_a_worker_share_one_kernel_and_keep_their_own_globals(monkeypatch):
    pytest.importorskip("cloudpickle")
    sent = sent_from_a_session("(sg.grad(loss), Line, SCALE)")
    assert b"swordfish" not in sent

    traced, trace = [], dispatch.trace
    monkeypatch.setattr(dispatch, "trace", lambda *args: traced.append(args) or trace(*args))
    for factor in (2.0, 4.0, 6.0):
        gradient, line, scale = pickle.loads(sent)
        scale[0] = factor
        assert gradient(line(3.0), 0.5).slope == 3 * factor + 27
    assert len(traced) == 1


def test_a_copy_is_read_from_its_module_or_else_refused_with_the_remedy():
    cloudpickle = pytest.importorskip("cloudpickle")
    assert sg.grad(cloudpickle.loads(cloudpickle.dumps(lambda x: x * 6)))(0.0) == 6.0
    copy = cloudpickle.loads(cloudpickle.dumps(eval("lambda x: x * 7 if x else x", {"__package__": None})))
    with pytest.raises(sg.UnsupportedError, match="send the worker a transformed function"):
        sg.grad(copy)(1.0)


def test_text_that_is_not_the_running_code_is_never_used(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, ["lambda x: x * 8\n"], "<cell>"))
    assert sg.grad(eval("lambda x: x * 8"))(1.0) == 8.0
    assert sg.grad(eval("lambda x: x * 9"))(1.0) == 9.0
    with pytest.raises(sg.UnsupportedError, match="no source text") as refusal:
        sg.grad(eval("lambda x: x * 9 if x else x"))(1.0)
    assert len(refusal.traceback) < 12  # The message is not buried under the compiler's frames.


POOL = """
import multiprocessing
if __name__ == "__main__":
    gradient = sg.grad(loss)
    gradient(Line(1.0), 1.0)
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(gradient, (Line(3.0), 0.5)).slope == 33.0
            assert pool.apply(sg.grad(power), (2.0, 3)) == 12.0
    print("done")
"""


def test_multiprocessing(tmp_path):
    (tmp_path / "script.py").write_text(MODEL + POOL)
    assert python(str(tmp_path / "script.py")).strip() == "done"
