"""Running each kernel as machine code on both back ends, which must agree."""

import contextlib
import copy
import os
from unittest import mock

import numpy as np

from satgrad.driver.specialisation import Specialisation

TOLERANCE = 1e-9  # Relative to the largest result. The back ends may order a sum differently.


def _outcome(kernel, arguments):
    try:
        return kernel(arguments)
    except Exception as error:
        return error


def assert_agree(found, other):
    assert [(type(x), np.result_type(x), np.shape(x)) for x in found] == [
        (type(x), np.result_type(x), np.shape(x)) for x in other
    ]
    reals = [np.abs(np.ravel(x)) for x in other if np.result_type(x).kind == "f"]
    largest = max((x[np.isfinite(x)].max(initial=0.0) for x in reals), default=0.0)
    for x, y in zip(found, other):
        slack = TOLERANCE * largest if np.result_type(x).kind == "f" else 0
        np.testing.assert_allclose(x, y, rtol=0, atol=slack, err_msg="the back ends disagree")


class Compared:
    """Stands for Numba's kernel, and runs the direct route's beside it."""

    def __init__(self, kernel, other, written, count):
        """Only `count` results are compared, since the others may be tapes with unwritten ends."""
        self.kernel, self.other, self.written, self.count = kernel, other, written, count

    def __getattr__(self, name):
        return getattr(self.kernel, name)

    def function(self, *_):
        return b""

    def recover(self, _, arguments):
        return self(arguments)

    def __call__(self, arguments):
        other = _outcome(self.other, [x.copy("K") if k in self.written else x for k, x in enumerate(arguments)])
        found = _outcome(self.kernel, arguments)
        if isinstance(found, Exception) or isinstance(other, Exception):
            assert type(found) is type(other), (found, other)
            assert isinstance(found, MemoryError) or str(found) == str(other)
            raise found
        assert_agree(found[: self.count], other[: self.count])
        return found


@contextlib.contextmanager
def on_both_backends():
    """A kernel that calls Python runs on Numba's alone, since its effects must happen once."""
    make = Specialisation.kernel

    def kernel(self, part, may_speculate=True):
        made = make(self, part, may_speculate)
        if made.backend != "numba" or "call_address(" in made.source:
            return made
        twin = copy.copy(self)
        twin.pipeline = copy.copy(self.pipeline)
        twin.pipeline.options = self.pipeline.options._replace(backend="llvm")
        written, count = ({}, None) if part else (self.trace.written, self.trace.result_count)
        return Compared(made, make(twin, part, may_speculate), written, count)

    with mock.patch.object(Specialisation, "kernel", kernel), mock.patch.dict(os.environ, SATGRAD_BACKEND="numba"):
        yield
