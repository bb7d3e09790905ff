"""Choosing a back end, and what must hold on each."""

import ctypes
import json
import math
import os
import runpy
import subprocess
import sys
import textwrap
import threading

import numba
import numpy as np
import pytest
import scipy.special
from numba.core.runtime import _nrt_python, rtsys
from support.oracles import assert_same, differences, numbers, program

import satgrad as sg
from satgrad.runtime import backends
from satgrad.runtime.kernel import Kernel
from satgrad.runtime.system import layout

pytestmark = pytest.mark.compiled


def orbit(x, n):
    h = x[0]
    while h < n:
        h += abs(x[int(h) % 3]) * math.exp(-h) + 0.1
    return h


def kernel_for(compiled, *args):
    return compiled._specialised(*args)[0].first


def output_of(script, folder):
    (path := folder / "script.py").write_text(textwrap.dedent(script))
    environment = os.environ | {"SATGRAD_CACHE_DIR": str(folder / "cache")}
    return json.loads(subprocess.check_output([sys.executable, "-W", "error", path], env=environment))


# ---- The choice


def test_numba_itself_compiles_and_runs_the_kernel():
    slope, x = sg.grad(orbit, backend="numba"), numbers(3)
    np.testing.assert_allclose(slope(x, 4), differences(orbit, (x, 4), 0), rtol=1e-6)
    kernel = kernel_for(slope, x, 4)
    (code,) = getattr(kernel, "kernel", kernel)._code.values()
    assert isinstance(code.kernel, numba.core.dispatcher.Dispatcher) and code.kernel.signatures
    assert slope.inspect(x, 4).stats["backend"] == "numba"


def test_the_source_is_a_module_that_numba_compiles_as_it_stands():
    slope, x, module = sg.grad(orbit), numbers(3), {}
    exec(slope.inspect(x, 4).source, module)
    assert_same(module["kernel"](x, 4, *module["workspace"]())[0], slope(x, 4))
    assert module["kernel"].signatures


def backend_of(f=math.sin, **options):
    return sg.jit(f, **options).inspect(1.0).stats["backend"]


@pytest.mark.direct
def test_the_keyword_overrules_the_variable_and_is_inherited(monkeypatch):
    monkeypatch.setenv("SATGRAD_BACKEND", " numba ")
    assert (backend_of(), backend_of(backend="llvm"), backend_of(backend=None)) == ("numba", "llvm", "numba")
    assert backend_of(sg.grad(math.sin, backend="llvm")) == "llvm"
    monkeypatch.setenv("SATGRAD_BACKEND", "")
    assert backend_of() == "llvm"


def test_an_unknown_name_is_an_error(monkeypatch):
    with pytest.raises(ValueError, match="backend must be one of 'llvm', 'numba', not 'jax'"):
        sg.grad(math.sin, backend="jax")
    monkeypatch.setenv("SATGRAD_BACKEND", "nunba")
    with pytest.raises(ValueError, match="SATGRAD_BACKEND must be one of"):
        sg.grad(math.sin)(1.0)


OBSTACLES = [
    (sys, "platform", "win32", "support"),
    (backends.platform, "machine", lambda: "ppc64le", "ppc64le"),
    (backends.llvmlite, "__version__", "0.44.0", "llvmlite 0.44"),
    (backends.llvmlite, "__version__", "1.0.0rc1", "llvmlite 1.0"),
    (layout, "TYPE", 0, "Python's objects"),
    (layout, "FLOAT_VALUE", 1, "Python's objects"),
    *((layout, word, 6, "NumPy's arrays") for word in ("DATA", "NDIM", "DESCR", "FLAGS")),
    (layout, "SHAPE", layout.STRIDES, "NumPy's arrays"),
    (layout, "CODES", 4, "NumPy's dtypes"),
    (layout, "_UFUNC_TYPE_COUNT", 2, "NumPy's ufuncs"),
    (layout, "_NUMPY_ABI", 3, "NumPy's table"),
]


@pytest.mark.direct
@pytest.mark.parametrize(("owner", "name", "value", "cause"), OBSTACLES)
def test_numba_is_used_where_the_direct_route_would_not_be_safe(owner, name, value, cause, monkeypatch, request):
    monkeypatch.delenv("SATGRAD_BACKEND")
    request.addfinalizer(backends.obstacle.cache_clear)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        backends.obstacle.cache_clear()
        assert cause in backends.obstacle()
    inspection = sg.jit(math.sin).inspect(1.0)
    assert inspection.stats["backend"] == "numba" and cause in inspection.explain()
    with pytest.raises(ValueError, match=f"cannot be 'llvm' here.*{cause}"):
        sg.jit(math.sin, backend="llvm")


@pytest.mark.direct
def test_the_direct_route_does_not_import_numba(tmp_path):
    script = """
        import json, sys, satgrad as sg
        print(json.dumps([sg.grad(lambda x: max(x, 0.0) ** 2)(3.0), "numba" in sys.modules]))
    """
    assert output_of(script, tmp_path) == [6.0, False]


# ---- On each


def test_arguments_of_every_layout(backend):
    f, whole = sg.jit(program("a, k", "a[0, k] += 1.0\nreturn (a * a).sum()")), numbers(4, 6)
    unaligned = np.zeros(8 * whole.size + 1, np.uint8)[1:].view(float).reshape(whole.shape)
    unaligned[...] = whole
    for a in (whole, whole.T, whole[::-1, ::2], unaligned, whole):
        expected = a.copy()
        assert f(a, 1) == pytest.approx(f.function(expected, 1)) and (a == expected).all()
    assert sg.jit(np.sum)(np.broadcast_to(2.0, (3, 4))) == 24.0


def test_the_least_integer_over_minus_one(backend):
    a, b = np.array([-(2**63), 7, -7, 7]), np.array([-1, -1, 2, 0])
    with np.errstate(all="ignore"):
        assert_same(sg.jit(lambda a, b: (a // b, a % b, a // -1, -a))(a, b), (a // b, a % b, a // -1, -a), rtol=0)


def test_a_long_tuple_of_guarded_results(backend):
    """Numba cannot read a tuple of more than 30 items that has a branch in it."""
    f = program("x, k", f"return ({''.join(f'x[k + {j}] + 1.0, ' for j in range(32))})")
    assert_same(sg.jit(f, debug=True)(numbers(40), 3), f(numbers(40), 3))


def test_more_results_than_numba_can_give_are_refused():
    with pytest.raises(sg.UnsupportedError, match="1,000 numbers and arrays"):
        sg.jit(program("x", f"return ({''.join(f'x + {j}, ' for j in range(1001))})"), backend="numba")(1.0)


@sg.opaque
def root(x):
    return math.sqrt(x)


def test_an_exception_of_a_callback_ends_the_call(backend, capsys):
    def f(x):
        print("before")
        y = root(x)
        print("after")
        return y

    compiled = sg.jit(f)
    with pytest.raises(ValueError, match="math domain error|nonnegative"):
        compiled(-1.0)
    assert (compiled(4.0), capsys.readouterr().out.split()) == (2.0, ["before", "before", "after"])


def test_callers_in_numba_and_in_c(backend, monkeypatch):
    f = program("x, k", "if k < 0:\n    raise ValueError(f'{k} is negative')\nreturn np.sin(x[k]) * x[0]")
    slope, x = sg.value_and_grad(f), numbers(3)
    caller = numba.njit(lambda x, k: slope(x, k))
    assert_same(caller(x, 2), slope(x, 2))
    with pytest.raises(ValueError, match="-2 is negative"):
        caller(x, -2)

    unraisable, in_c = [], sg.reabstract(lambda x: 1 + root(x), c="float64(float64)")
    monkeypatch.setattr(sys, "unraisablehook", lambda report: unraisable.append(report.exc_type))
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(in_c.address)
    assert (function(4.0), math.isnan(function(-1.0)), unraisable) == (3.0, True, [ValueError])


def test_numba_does_not_cache_a_caller_whose_addresses_hold_only_in_this_process(backend, tmp_path):
    text = "import numba, satgrad as sg\nf = sg.jit(lambda x: 2 * x)\n@numba.njit(cache=True)\ndef g(x): return f(x)"
    (path := tmp_path / "caller.py").write_text(text)
    with pytest.warns(numba.NumbaWarning, match="Cannot cache"):
        assert runpy.run_path(str(path))["g"](1.5) == 3.0


def test_a_full_stack_is_a_recursion_error(backend):
    def down(x, n):
        return np.sin(down(x, n - 1)) if n else x

    source, outcomes = sg.jit(down).inspect(1.0, 2).source, []
    assert "3000" in source
    kernel = Kernel(source.replace("3000", str(10**12)), [])

    def descend():
        with pytest.raises(RecursionError, match="stack"):
            kernel([1.0, 10**9])
        outcomes.append(kernel([1.0, 2]))

    descend()
    usual = threading.stack_size(256 << 10)
    try:
        (thread := threading.Thread(target=descend)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert outcomes == [(pytest.approx(math.sin(math.sin(1.0))),)] * 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_size_beyond_lapacks_integers_is_refused(backend, is_compiled, monkeypatch):
    """The matrix is never filled, so it takes no memory."""
    monkeypatch.setattr(numba.config, "DISABLE_JIT", not is_compiled)
    text = """
        import numpy as np
        from satgrad.runtime.library.products import dgemm, fortran
        def workspace(): return [np.full(1, -1.0)]
        @numba.njit
        def kernel(a, stride, fault):
            fortran(dgemm, (78, 78, 1, 1, 1, 1.0, a, stride, a, 1, 0.0, a[1], 1))
            return (a[1, 0],)
    """
    kernel = Kernel(textwrap.dedent(text), [])
    assert kernel([np.full((2, 1), 3.0), 2**31 - 1]) == (9.0,)
    for stride in (2**31, 2**32 + 1):
        with pytest.raises(OverflowError, match="LAPACK's 32-bit"):
            kernel([np.full((2, 1), 3.0), stride])


# ---- Numba's own


@pytest.mark.sweep
def test_no_failure_leaks_under_numba():
    def f(x, size):
        y = np.cumsum(x)
        z = np.cumsum(np.full(size, y[-1]))
        return root(z[-1]) + y[size] + z[0]

    def balance():
        counts = rtsys.get_allocation_stats()
        return counts.mi_alloc - counts.mi_free

    compiled, x = sg.jit(f, backend="numba"), numbers(3)
    assert compiled(x, 2) == pytest.approx(f(x, 2))
    _nrt_python.memsys_enable_stats()
    try:
        before = balance()
        for error, args in [(MemoryError, (x, 2**55)), (ValueError, (-x, 2)), (IndexError, (x, 5))]:
            with pytest.raises(error):
                compiled(*args)
        assert balance() == before
    finally:
        _nrt_python.memsys_disable_stats()


@pytest.mark.sweep
def test_a_later_process_loads_what_numba_compiled(tmp_path):
    script = """
        import json, numpy as np, scipy.special, satgrad as sg
        from numba.core import event

        def product(a): return (a @ a).sum()
        def special(a): return scipy.special.erfcx(a).sum()

        a = np.arange(64.0).reshape(8, 8) / 64
        with event.install_recorder("numba:compile") as compilations:
            values = [sg.jit(f, backend="numba")(a) for f in (product, special)]
        print(json.dumps([values, bool(compilations.buffer)]))
    """
    a = np.arange(64.0).reshape(8, 8) / 64
    values = pytest.approx([(a @ a).sum(), scipy.special.erfcx(a).sum()])
    assert [output_of(script, tmp_path) for _ in range(2)] == [[values, True], [values, False]]
