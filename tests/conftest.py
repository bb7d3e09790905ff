import gc

import numba
import pytest

import satgrad as sg
from satgrad.driver import dispatch


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="run every kernel as machine code")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_checker.py", "test_numpy.py"))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection searches every library that some test imports.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SATGRAD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def kernels_run_as_python(request, monkeypatch):
    """Only tests marked `compiled` use machine code, unless `--compiled` is given."""
    is_compiled = request.config.getoption("compiled") or request.node.get_closest_marker("compiled")
    monkeypatch.setattr(numba.config, "DISABLE_JIT", not is_compiled)
    dispatch.dispatcher.cache_clear()


@pytest.fixture
def load(tmp_path):
    """A function from the text of a rule file to the built-in rules with that file laid over them."""

    def load(text):
        (tmp_path / "mine.rules").write_bytes(text.encode())
        return sg.load_rules(tmp_path / "mine.rules")

    return load
