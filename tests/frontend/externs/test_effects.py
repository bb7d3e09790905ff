"""What Python does for a kernel happens once, in the program's order, and is never frozen."""

import contextlib
import csv
import gc
import io
import itertools
import logging
import math
import queue
import subprocess
import sys
import tempfile
import textwrap
import time
import warnings

import numpy as np
import pytest
from support.oracles import differences
from tqdm import tqdm

import satgrad as sg

X = np.array([0.7, -1.3, 0.4])
LOG = io.StringIO()  # No kernel can hold it, so each use is left to Python.


@pytest.fixture(autouse=True)
def empty_log():
    taken()


def taken():
    text = LOG.getvalue()
    LOG.seek(0)
    LOG.truncate()
    return text


def stepped(x):
    LOG.write("start ")
    for step in range(4):
        x = np.sin(x) * 1.1
        LOG.write(f"{step}:{x[0]:.3f} ")
    LOG.write("end")
    return np.sum(x**2)


def checkpointed(x):
    for step in sg.checkpoint(range(9), 2):
        x = np.sin(x) * (1 + 0.1 * LOG.write(f"{step * 3} "))
    return np.sum(x**2)


def recursive(x, depth=3):
    if depth == 0:
        return np.sum(x**2)
    LOG.write(f"down{depth} ")
    inner = recursive(np.sin(x), int(depth - 1 + 0 * x[0]))
    return inner * x[0] * LOG.write(f"up{depth} ")


def tied(x):
    LOG.write("once")
    gap = x[0] - 0.7
    return max(gap, 0.0) + min(gap, 0.0) + x[1] * x[2]


WAYS = {
    "jit": sg.jit,
    "grad": sg.grad,
    "jvp": lambda f: lambda x: sg.jvp(f, (x,), (x,))[1],
    "jacfwd": sg.jacfwd,
    "hessian": sg.hessian,
    "hvp": lambda f: lambda x: sg.hvp(f)(x, x),
}


QUICK = [(stepped, "jit"), (checkpointed, "grad"), (checkpointed, "hessian"), (recursive, "jvp"), (tied, "grad")]
ALL = itertools.product([stepped, checkpointed, recursive, tied], WAYS)


@pytest.mark.parametrize(("f", "way"), [pytest.param(*x, marks=[pytest.mark.sweep] * (x not in QUICK)) for x in ALL])
def test_effects_happen_once_and_in_order(f, way):
    f(X)
    wanted, compiled = taken(), WAYS[way](f)
    for _ in range(2):  # The first call learns the types, and the second knows them.
        found = compiled(X)
        assert taken() == wanted
    if way in ("grad", "jacfwd"):
        assert found == pytest.approx(differences(f, (X,), 0), rel=1e-6, abs=1e-8)


@pytest.mark.compiled
@pytest.mark.usefixtures("backend")
def test_machine_code_repeats_no_effect():
    wanted, text = differences(checkpointed, (X,), 0), (taken(), checkpointed(X), taken())[2]
    assert sg.grad(checkpointed)(X) == pytest.approx(wanted, rel=1e-6)
    assert taken() == text


def test_a_pullback_repeats_no_effect():
    def f(x):
        return np.sin(x) * LOG.write("ab")

    _, pullback = sg.vjp(f, X)
    for seed in np.eye(3):
        assert pullback(seed)[0] == pytest.approx(2 * np.cos(X) * seed)
    assert sg.jacrev(f)(X) == pytest.approx(np.diag(2 * np.cos(X)))
    assert taken() == "abab"


def test_vmap_has_the_effects_of_a_loop():
    assert sg.vmap(lambda x: x * LOG.write(f"{x} "))(X) == pytest.approx(X * [4, 5, 4])
    assert taken() == "0.7 -1.3 0.4 "


def test_a_failed_call_has_the_effects_before_the_failure():
    def f(x, index):
        LOG.write("before ")
        y = x[index] ** 2
        LOG.write("after")
        return y

    for compiled in (sg.jit(f), sg.grad(f)):
        with pytest.raises(IndexError):
            compiled(X, 7)
        assert taken() == "before "


def test_a_clock_and_a_counter_are_read_on_each_call():
    counter = itertools.count(1)
    scaled, timed = sg.grad(lambda x: x * next(counter)), sg.jit(lambda x: x * time.perf_counter())
    assert [scaled(1.0) for _ in range(3)] == [1, 2, 3]
    for _ in range(2):
        assert time.perf_counter() <= timed(1.0) <= time.perf_counter()


def test_a_file_is_read_on_each_call(tmp_path):
    path = tmp_path / "weights.txt"
    gradient = sg.grad(lambda x: np.sum(np.loadtxt(path) * x))
    for weights in ([1.0, 2.0, 3.0], [4.0, 5.0, 6.0]):
        np.savetxt(path, weights)
        assert gradient(X) == pytest.approx(weights)


@pytest.mark.direct
def test_the_disk_cache_holds_no_result(tmp_path):
    program = """
        import os
        import satgrad as sg
        print(sg.grad(lambda x: x * x * float(os.environ["SCALE"]))(1.0))
    """
    (script := tmp_path / "scaled.py").write_text(textwrap.dedent(program))
    for scale in (2, 5):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SCALE", str(scale))
            assert float(subprocess.check_output([sys.executable, script])) == 2 * scale


def test_a_new_type_of_result_compiles_again_within_the_call():
    source = queue.Queue()

    def f(x):
        total = 0.0
        for _ in range(4):
            item = source.get()
            total += x if item is None else np.sum(item) * x
        return total

    gradient = sg.grad(f)
    for items, wanted in (([1, 2, 3, 4], 10), ([1, 2.5, None, np.ones(3)], 7.5)):
        for item in items:
            source.put(item)
        assert gradient(1.0) == wanted
        assert source.empty()


def test_exceptions_reach_the_programs_handlers():
    source = queue.Queue()

    def f(x):
        try:
            return x * source.get_nowait()
        except KeyError:
            return x
        except queue.Empty:
            return x**3
        finally:
            LOG.write("done ")

    gradient = sg.grad(f)
    source.put(5.0)
    assert [gradient(2.0), gradient(2.0)] == [5, 12]
    assert taken() == "done done "


class ModelError(Exception):
    def __init__(self, text, *, step):
        super().__init__(text)
        self.step = step


def test_an_exception_is_the_one_that_python_would_raise():
    def f(x):
        for step in range(len(x)):
            if x[step] < 0:
                raise ModelError(f"{x[step]} is negative", step=step)
        return np.sum(x**2)

    gradient = sg.grad(f)
    assert gradient(abs(X)) == pytest.approx(2 * abs(X))
    with pytest.raises(ModelError, match=r"-1\.3 is negative") as caught:
        gradient(X)
    assert caught.value.step == 1


def test_a_context_is_left_when_its_body_fails(tmp_path):
    files = queue.Queue()

    def f(x, index):
        with open(tmp_path / "out.txt", "w") as file:
            files.put(file)
            file.write("begun")
            return x[index] ** 2

    assert sg.grad(f)(X, 0) == pytest.approx([1.4, 0, 0])
    with pytest.raises(IndexError):
        sg.grad(f)(X, 7)
    assert [files.get_nowait().closed for _ in range(2)] == [True, True]
    assert files.empty()


def test_logs_and_warnings_name_the_users_line(caplog):
    def f(x):
        logging.getLogger("model").warning("loss %.1f", np.sum(x**2))
        warnings.warn("steep", stacklevel=1)
        return np.sum(x**2)

    with pytest.warns(UserWarning, match="steep") as caught:
        assert sg.grad(f)(X) == pytest.approx(2 * X)
    (record,), first = caplog.records, f.__code__.co_firstlineno
    assert (record.getMessage(), record.pathname, record.lineno) == ("loss 2.3", __file__, first + 1)
    assert (caught[0].filename, caught[0].lineno) == (__file__, first + 2)


SCALE, STACK = 1, []


def read_state():
    class Unreadable:
        pass

    return SCALE + len(STACK)


def test_python_sees_what_compiled_code_has_changed(monkeypatch):
    def f(x):
        global SCALE
        SCALE *= 2
        STACK.append(0)
        return x * read_state()

    monkeypatch.setitem(globals(), "SCALE", 1)
    monkeypatch.setitem(globals(), "STACK", [])
    gradient = sg.grad(f)
    assert [gradient(1.0), gradient(1.0)] == [2 + 1, 4 + 2]
    assert (SCALE, STACK) == (4, [0, 0])


def test_a_file_that_is_never_closed_is_written(tmp_path):
    def f(x):
        open(tmp_path / "best.txt", "w").write(f"{x}")  # noqa: SIM115
        return x * len((tmp_path / "best.txt").read_text())

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        assert sg.grad(f)(1.25) == 4
        gc.collect()


def test_pythons_objects_die_with_the_call(tmp_path):
    def f(x):
        scratch = tempfile.NamedTemporaryFile(dir=tmp_path)  # noqa: SIM115
        return x * scratch.write(b"abc")

    assert sg.grad(f)(1.0) == 3
    assert not list(tmp_path.iterdir())


def test_a_row_keeps_its_integers():
    writer = csv.writer(LOG, lineterminator=";")

    def f(x):
        for step in range(2):
            writer.writerow([step, *x])
        return x[0]

    sg.grad(f)(X)
    assert taken() == "0,0.7,-1.3,0.4;1,0.7,-1.3,0.4;"


def test_text_is_made_under_the_print_options_of_its_line():
    def f(x):
        with np.printoptions(precision=1):
            return str(x / 7)

    assert sg.jit(f)(X) == f(X)


def test_a_callback_keeps_its_writes():
    def f(x, callback):
        callback(x)
        return x * x

    history = []
    assert [sg.grad(f)(x, lambda x: history.append(x)) for x in (1.0, 2.0)] == [2, 4]
    assert sg.grad(f)(3.0, history.append) == 6
    assert history == [1, 2, 3]


def progress(steps):
    try:
        for step in steps:
            yield step
            LOG.write("#")
    finally:
        LOG.write("|")


@pytest.mark.parametrize("last", [1, 5, -1])
def test_a_generator_cleans_up(last):
    def f(x, last):
        total = 0.0
        try:
            for step in progress(range(3)):
                total += x[step] ** 2 * math.sqrt(last + 1 - step)
                if step == last:
                    break
        except ValueError:
            total *= 2 + x[0]
        return total

    gradient, text = sg.grad(f)(X, last), taken()
    f(X, last)
    assert text == taken()
    assert gradient == pytest.approx(differences(f, (X, last), 0), abs=1e-8)


def test_a_history_gets_plain_values():
    history = []

    def f(x):
        for step in range(2):
            x = x * 2
            history.append({"step": step, "x": x.copy(), "loss": float(x @ x)})
        return x @ x

    gradient = sg.grad(f)
    for _ in range(2):
        assert gradient(X) == pytest.approx(32 * X)
    assert [entry["step"] for entry in history] == [0, 1, 0, 1]
    assert history[3]["x"] == pytest.approx(4 * X)


def test_a_progress_bar_counts_each_step():
    def f(x):
        for _ in tqdm(range(5), file=sys.stdout, bar_format="{n}/{total} ", mininterval=0):
            x = x * 1.5
        return x

    with contextlib.redirect_stdout(io.StringIO()) as shown:
        assert sg.grad(f)(1.0) == 1.5**5
    assert shown.getvalue().split() == [f"{n}/5" for n in (0, 1, 2, 3, 4, 5, 5)]
