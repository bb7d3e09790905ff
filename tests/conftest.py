import contextlib
import gc
import zlib

import numba
import pytest
from support.backends import on_both_backends
from support.strictness import strictly

import satgrad as sg
from satgrad.driver import dispatch
from satgrad.runtime import backends


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="run every kernel as machine code")
    parser.addoption("--share", type=int, metavar="N", help="run one test in N, on both back ends, and compare them")


def pytest_collection_modifyitems(config, items):
    """The longest tests go first, so that no core is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_checker.py", "test_numpy.py"))
    if share := config.getoption("share"):
        items[:] = [item for item in items if _is_in_share(item, share)]


def _is_in_share(item, share):
    """A test's name decides, so the share is the same on each run. Those that choose a back end are left to do so."""
    chooses = "backend" in item.fixturenames or item.get_closest_marker("direct")
    return not chooses and zlib.crc32(item.nodeid.encode()) % share == 0


def pytest_collection_finish():
    gc.freeze()  # Or each full collection searches every library that some test imports.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SATGRAD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def kernels_run_as_python(request, monkeypatch):
    """Only tests marked `compiled` use machine code, unless `--compiled` or `--share` is given."""
    compares = request.config.getoption("share")
    is_compiled = compares or request.config.getoption("compiled") or request.node.get_closest_marker("compiled")
    monkeypatch.setattr(numba.config, "DISABLE_JIT", not is_compiled)
    if request.node.get_closest_marker("direct"):
        _choose("llvm", monkeypatch)
    dispatch.dispatcher.cache_clear()
    with on_both_backends() if compares else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def libraries_are_compiled(request):
    """Left to Python, a function of NumPy's or SciPy's would only be compared with itself."""
    with strictly() if request.path.parent.name in ("arrays", "libraries") else contextlib.nullcontext():
        yield


def _choose(name, monkeypatch):
    if name == "llvm" and backends.obstacle():
        pytest.skip(f"the direct route cannot be used: {backends.obstacle()}")
    monkeypatch.setenv("SATGRAD_BACKEND", name)
    return name


@pytest.fixture(params=["llvm", pytest.param("numba", marks=pytest.mark.sweep)])
def backend(request, monkeypatch):
    """The test runs on each back end. Numba is slow to compile, so its run is a sweep."""
    return _choose(request.param, monkeypatch)


@pytest.fixture
def load(tmp_path):
    """A function from the text of a rule file to the built-in rules with that file laid over them."""

    def load(text):
        (tmp_path / "mine.rules").write_bytes(text.encode())
        return sg.load_rules(tmp_path / "mine.rules")

    return load
