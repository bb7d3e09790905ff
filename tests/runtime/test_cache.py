"""Kernels on disk: reused when nothing has changed, and never when something has."""

import errno
import multiprocessing
import os
import resource
import runpy
import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest
from support.oracles import program

import satgrad as sg
from satgrad.driver import dispatch
from satgrad.runtime import cache
from satgrad.runtime.ir import host
from satgrad.runtime.llvm import linker

SCRIPT = """\
import sys
import satgrad as sg
def f(x):
    return x * x * x
print(sg.grad(f)(2.0), sys.modules["satgrad.egraph.engine.server"].bindings.cache_info().misses, "numba" in sys.modules)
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


@pytest.mark.direct
def test_a_second_process_compiles_nothing(tmp_path, folder):
    (tmp_path / "model.py").write_text(SCRIPT)
    command, environment = [sys.executable, tmp_path / "model.py"], os.environ | {"NUMBA_DISABLE_JIT": "0"}
    assert subprocess.check_output(command, env=environment, text=True).split() == ["12.0", "1", "False"]
    before = stamps(folder)
    assert subprocess.check_output(command, env=environment, text=True).split() == ["12.0", "0", "False"]
    assert stamps(folder) == before and any(path.name.startswith("code_") for path in before)


def test_an_edited_helper(tmp_path):
    for factor in ("3.0", "3.0000000000000004", "-0.5"):
        (tmp_path / "model.py").write_text(f"def helper(x):\n    return {factor} * x\ndef f(x):\n    return helper(x)")
        assert fresh_slope(runpy.run_path(str(tmp_path / "model.py"))["f"]) == float(factor)


def test_a_file_edited_after_it_was_imported(tmp_path):
    text = "def f(x):\n    return 2 * x\ndef g(x):\n    return 2 * x if x else x\n"
    (tmp_path / "model.py").write_text(text)
    model = runpy.run_path(str(tmp_path / "model.py"))
    (tmp_path / "model.py").write_text(text.replace("2", "3"))
    assert fresh_slope(model["f"]) == 2.0  # It is read back from its bytecode.
    with pytest.raises(sg.UnsupportedError, match="has changed"):
        fresh_slope(model["g"])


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


@pytest.mark.parametrize("name", ["~no-such-user/cache", "relative"])
def test_a_folder_that_cannot_be_found(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SATGRAD_CACHE_DIR", name)
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert fresh_slope(cube) == 12.0


@pytest.mark.parametrize("name", ["missing", "bell\a"])
def test_a_temporary_folder_that_cannot_be_used(name, tmp_path, monkeypatch):
    f = program("x", "s = 0.0\nfor k in range(3):\n    s += min(x * x * 1e-7, np.inf) * -2.5e30\nreturn s")
    (tmp_path / "bell\a").mkdir()
    sources = []
    for temporary in (tmp_path, tmp_path / name):
        monkeypatch.setattr(tempfile, "tempdir", str(temporary))
        monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path / f"cache{len(sources)}"))
        assert fresh_slope(f, math="algebra") == pytest.approx(-3e24)
        sources.append([path.read_bytes() for path in tmp_path.glob(f"cache{len(sources)}/kernel_*")])
    assert sources[0] == sources[1] != []


SCALE = 2.0


def scaled(x):
    return SCALE * x * (x if isinstance(SCALE, int) else 1.0)


@pytest.mark.compiled
def test_a_changed_global_or_capture(monkeypatch):
    def times(factor):
        return lambda x: len(factor) * x

    for scale, slope in ((2.0, 2.0), (3.0, 3.0), (3, 12.0)):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert fresh_slope(scaled) == slope
    assert [fresh_slope(times(text)) for text in ("a", "abc")] == [1.0, 3.0]


@pytest.mark.compiled
def test_a_new_registration():
    helper = program("x", "x * x")
    f = program("x", "helper(x)", helper=helper)
    slope = sg.grad(f)
    assert slope(2.0) == slope(2.0) == 4.0
    sg.derivative(of=helper, wrt="x")(lambda x: (x * x, lambda cotangent: 7.0 * cotangent))
    assert slope(2.0) == fresh_slope(f) == 7.0


def test_another_tier():
    f = program("x", "((x + 1e16) - 1e16) * x")
    for _ in range(2):
        assert [fresh_slope(f, 0.5, math=tier) for tier in ("exact", "algebra")] == [0.5, 1.0]


def test_other_options(folder):
    def count(options):
        assert fresh_slope(cube, **options) == 12.0
        return len(list(folder.glob("kernel_*")))

    each = [{}, {"optimize": False}, {"parallel": True}, {"debug": True}]
    assert [count(options) for options in each * 2] == [1, 2, 3, 4, 4, 4, 4, 4]


@pytest.mark.compiled
@pytest.mark.direct
def test_another_version_or_processor(folder, monkeypatch):
    def counts():
        assert fresh_slope(cube) == 12.0
        return [len(list(folder.glob(f"{kind}_*"))) for kind in ("kernel", "code")]

    (kernels, codes), (triple, name, features) = counts(), host.processor()
    changes = [
        (host, "processor", lambda: (triple, "generic", features)),
        (host, "processor", lambda: (triple, name, "")),
        (linker.llvmlite, "__version__", "9"),
        (linker.binding, "llvm_version_info", (99, 0, 0)),
    ]
    for made, change in enumerate(changes, 1):
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert counts() == [kernels, codes + made], change
    monkeypatch.setattr(cache, "_COMPILER", "another")
    assert counts() == [kernels + 1, codes + len(changes) + 1]


@pytest.mark.parametrize("version", ["sys.version", "numpy.__version__"])
def test_the_key_has_a_version(version, monkeypatch):
    installed = list(cache._installation())
    monkeypatch.setattr(version, "9")
    assert list(cache._installation()) != installed


def test_the_key_changes_with_a_module_in_any_folder_of_the_package(tmp_path, monkeypatch):
    (module := tmp_path / "passes" / "loops" / "new.py").parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "runtime" / "cache.py"))
    module.write_text("old")
    installed = list(cache._installation())
    module.write_text("new")
    assert list(cache._installation()) != installed


@pytest.mark.parametrize("library", ["egglog", "scipy"])
def test_the_key_changes_when_a_library_is_replaced_in_place(library, tmp_path, monkeypatch):
    (origin := tmp_path / "__init__.py").write_text("old")
    spec, find_spec = SimpleNamespace(origin=str(origin)), cache.util.find_spec
    monkeypatch.setattr(cache.util, "find_spec", lambda name: spec if name == library else find_spec(name))
    installed, stamp = list(cache._installation()), origin.stat().st_ctime_ns
    while origin.stat().st_ctime_ns == stamp:  # The clock of a file system is coarse.
        origin.write_text("new")
    assert list(cache._installation()) != installed


def in_children(count, work):
    """The exit status of each, after they all start at once."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)
    children = [context.Process(target=lambda: (barrier.wait(), work())) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


@pytest.mark.compiled
def test_eight_processes_fill_one_cache(folder):
    def work():
        for k in range(100):
            assert cache.cached("code", str(k), lambda: bytes([k]) * 50_000) == bytes([k]) * 50_000
        assert fresh_slope(cube) == 12.0

    assert fresh_slope(program("x", "x * x")) == 4.0  # So that the children need not each read the rules.
    assert in_children(8, work) == [0] * 8
    before = stamps(folder)
    work()
    assert stamps(folder) == before and not any(path.suffix for path in before)


def test_a_kill_during_a_write(folder):
    def work():
        os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        cache.cached("code", "key", lambda: b"unfinished")

    assert in_children(1, work) == [-signal.SIGKILL]
    assert cache.cached("code", "key", lambda: b"whole") == cache.cached("code", "key", None) == b"whole"


def test_a_full_disk(folder):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert cache.cached("code", "key", lambda: bytes(1000)) == bytes(1000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8))  # Too little for a table of facts.
        assert fresh_slope(cube) == 12.0

    assert in_children(1, work) == [0] and not stamps(folder)


@pytest.mark.compiled
def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.cached("code", "key", lambda: b"kept")
    for path in stamps(folder):
        os.utime(path, (0, 0))
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert cache.cached("code", "key", None) == b"kept" and fresh_slope(cube) == 12.0


def test_only_the_users_own_entries_are_read(folder, monkeypatch):
    cache.cached("code", "a", lambda: b"first")
    (path,) = stamps(folder)
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    path.chmod(0o666)
    assert cache.cached("code", "a", lambda: b"second") == b"second"

    cache.cached("code", "b", lambda: b"other")
    (other,) = stamps(folder).keys() - {path}
    other.replace(path)
    assert cache.cached("code", "a", lambda: b"third") == b"third"
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.cached("code", "a", lambda: b"fourth") == b"fourth"


def test_the_folder_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 200_000)
    cache.cached("code", "used", lambda: b"used")
    (folder / "notes.txt").write_text("not an entry")
    for k in range(60):
        for path, stamp in stamps(folder).items():
            os.utime(path, ns=(0, stamp - 2 * 86400 * 10**9))
        assert cache.cached("code", "used", None) == b"used"
        cache.cached("code", str(k), lambda: bytes(10_000))
        assert sum(path.stat().st_size for path in stamps(folder)) <= 200_000
    assert (folder / "notes.txt").exists() and len(stamps(folder)) > 10
