"""What differs between platforms, and between the releases of Python and of the libraries."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, program

import satgrad as sg


def test_a_function_that_numpy_removes_is_not_needed():
    subprocess.check_call([sys.executable, "-c", "import numpy; vars(numpy).pop('fix', None); import satgrad"])


def test_draws_are_refused_if_numba_moves_its_samplers(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba.np.random.distributions", None)
    with pytest.raises(sg.UnsupportedError, match="this version of Numba"):
        sg.jit(lambda rng: rng.normal())(np.random.default_rng(0))


def test_a_ufunc_is_refused_if_numba_moves_its_function(monkeypatch):
    ufunc = numba.vectorize(lambda x: x * x)
    monkeypatch.delattr(ufunc, "_dispatcher")
    with pytest.raises(sg.UnsupportedError, match="this version of Numba"):
        sg.grad(lambda x: ufunc(x))(2.0)


@pytest.mark.parametrize("items", ["1e16, 1, -1e16", "1e16, True, -1e16", "1, 1e16, -1e16", "1e16, 1.0, -1e16"])
def test_sum_treats_ints_as_this_python_does(items):
    assert_like_python(program("x", "sum(x)"), eval(items))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters are new in Python 3.12")
def test_functions_with_type_parameters():
    outer = program(
        "",
        """
        class Power[T]:
            def of[U: float](self, x: U) -> U:
                return x**3
        def f[T](x: T, scale=(lambda: 2.0)()) -> T:
            def scaled[U](y: U) -> U:
                return scale * y
            return scaled(Power().of(x)), scaled
        return f
        """,
        __name__="model",
    )
    f = outer()
    assert_gradient(lambda x: f(x)[0], 1.5)
    assert sg.jit(f)(1.5)[1](4.0) == 8.0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="both are new in Python 3.14")
def test_annotations_are_not_evaluated_and_templates_are_refused():
    assert_gradient(program("x: Undefined", "def cube(y: Later) -> x.Missing:\n    return y**3\nreturn cube(x)"), 1.5)
    with pytest.raises(sg.UnsupportedError, match=r"\.py:2"):
        sg.jit(program("x", "print(t'{x}')"))(1.5)
