"""Kernels on disk: reused when nothing has changed, and never when something has."""

import os
import runpy
import subprocess
import sys

import pytest
from oracles import program

import satgrad as sg
from satgrad import dispatch

SCRIPT = """\
import sys
import satgrad as sg
def f(x):
    return x * x * x
print(sg.grad(f)(2.0), "egglog" in sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fresh_slope(f, x=2.0, **options):
    dispatch.dispatcher.cache_clear()
    return sg.grad(f, **options)(x)


def cube(x):
    return x * x * x


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_second_process_compiles_nothing(tmp_path, folder):
    (tmp_path / "model.py").write_text(SCRIPT)
    command, environment = [sys.executable, tmp_path / "model.py"], os.environ | {"NUMBA_DISABLE_JIT": "0"}
    assert subprocess.check_output(command, env=environment, text=True).split() == ["12.0", "True"]
    before = stamps(folder)
    assert subprocess.check_output(command, env=environment, text=True).split() == ["12.0", "False"]
    assert stamps(folder) == before and any(path.name.startswith("code_") for path in before)


def test_an_edited_helper(tmp_path):
    for factor in ("3.0", "3.0000000000000004", "-0.5"):
        (tmp_path / "model.py").write_text(f"def helper(x):\n    return {factor} * x\ndef f(x):\n    return helper(x)")
        assert fresh_slope(runpy.run_path(str(tmp_path / "model.py"))["f"]) == float(factor)


def test_a_file_edited_after_it_was_imported(tmp_path):
    (tmp_path / "model.py").write_text("def f(x):\n    return 2 * x\n")
    f = runpy.run_path(str(tmp_path / "model.py"))["f"]
    (tmp_path / "model.py").write_text("def f(x):\n    return 3 * x\n")
    with pytest.raises(sg.UnsupportedError, match="has changed"):
        fresh_slope(f)


def test_edited_rules(tmp_path):
    for slope in (3.0, 4.0):
        (tmp_path / "mine.rules").write_text(f"d sin(x) / dx = {slope}")
        rules = sg.load_rules(tmp_path / "mine.rules")
        assert fresh_slope(program("x", "math.sin(x)"), rules=rules) == slope
    with pytest.raises(sg.NotDifferentiableError):
        fresh_slope(program("x", "math.sin(x)"), rules=rules.without("d sin/dx"))


def test_programs_that_differ_only_in_what_they_raise():
    for exception in (ValueError, KeyError):
        with pytest.raises(exception):
            fresh_slope(program("x", f"if x > 0: raise {exception.__name__}('no')\nreturn x"))


@pytest.mark.compiled
@pytest.mark.parametrize("kind", ["kernel", "code"])
def test_a_damaged_entry_is_made_again(folder, kind):
    assert fresh_slope(cube) == 12.0
    path = max(folder.glob(f"{kind}_*"), key=lambda path: path.stat().st_mtime_ns)
    whole = path.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"\xff" * 64):
        path.write_bytes(damaged)
        assert fresh_slope(cube) == 12.0
        assert path.read_bytes() != damaged


@pytest.mark.compiled
def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file is in the way")
    assert fresh_slope(cube) == 12.0
