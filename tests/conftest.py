import numba
import pytest

from satgrad import dispatch


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SATGRAD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def kernels_run_as_python(request, monkeypatch):
    """Numba takes a second per kernel, so only tests marked `compiled` use it."""
    monkeypatch.setattr(numba.config, "DISABLE_JIT", not request.node.get_closest_marker("compiled"))
    dispatch.dispatcher.cache_clear()
