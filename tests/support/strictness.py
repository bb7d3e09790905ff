"""Python runs whatever cannot be compiled, so agreeing with Python does not show that something was compiled."""

import contextlib
import functools

import pytest

from satgrad.driver import dispatch
from satgrad.frontend import trace
from satgrad.frontend.core.context import Context


@contextlib.contextmanager
def strictly(is_strict=True):
    """A function that is transformed and called in here leaves no work to Python, and every refusal stands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "Context", functools.partial(Context, is_strict=is_strict))
        dispatch.dispatcher.cache_clear()
        try:
            yield
        finally:
            dispatch.dispatcher.cache_clear()
