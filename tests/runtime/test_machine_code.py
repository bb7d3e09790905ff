"""A kernel's text means the same as machine code, as plain Python and under Numba."""

import itertools
import math
import random
import textwrap

import numpy as np
import pytest
from fuzz import properties
from fuzz.programs import Writer
from support.oracles import assert_same, numbers

from satgrad.lowering.expressions import Text, _host_call
from satgrad.runtime import kernel as kernels
from satgrad.runtime.kernel import Kernel
from satgrad.runtime.llvm import pieces
from satgrad.terms.support.errors import InternalError

pytestmark = pytest.mark.compiled
HEADER = "import numba\nimport numpy as np\ndef workspace():\n    return [np.full(1, -1.0)]\n"


def kernel_of(parameters, body, routines=""):
    header = (
        f"{HEADER}{textwrap.dedent(routines)}\n@numba.njit(error_model='numpy')\ndef kernel({parameters}, fault):\n"
    )
    return Kernel(header + textwrap.indent(textwrap.dedent(body), "    "), [])


@pytest.fixture
def calls(monkeypatch):
    """The source and the arguments of each kernel that runs."""
    seen, recover = [], Kernel.recover

    def note(kernel, failure, arguments):
        seen.append((kernel, [np.copy(x) if np.ndim(x) else x for x in arguments]))
        return recover(kernel, failure, arguments)

    monkeypatch.setattr(Kernel, "recover", note)
    return seen


@pytest.mark.parametrize("seed", range(6))
def test_generated_programs_run_as_their_text_does(seed, calls, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(pieces, "LONGEST_BLOCK", 30)
        monkeypatch.setattr(pieces, "LONGEST_PIECE", 12)
    properties.gradient(properties.Trial(Writer(random.Random(seed)).module(4), seed, {}, [35]))
    assert calls
    for kernel, args in calls[:]:
        wanted = kernels._uncompiled(kernel.source)(*(np.copy(x) if np.ndim(x) else x for x in args))
        found = kernel.function(*args)
        assert type(found) is type(wanted)
        if type(wanted) is tuple:
            assert_same(found, wanted, rtol=1e-8)


@pytest.mark.direct
def test_integer_operators():
    operators = "+ - * // % & | ^ < <= == !=".split()  # noqa: SIM905
    kernel = kernel_of("a, b", f"return ({', '.join(f'a {x} b' for x in operators)}, min(a, b), abs(a), -a, a >> 3)")
    for a, b in itertools.product(map(np.int64, [0, 1, -1, 7, -7, 3, 2**63 - 1, -(2**63)]), repeat=2):
        assert kernel([a, b]) == kernels._uncompiled(kernel.source)(a, b)


def test_any_ufunc_that_a_rule_file_may_name(backend):
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature}
    ufuncs = sorted((x for x in ufuncs if f"{'d' * x.nin}->d" in x.types), key=lambda x: x.__name__)
    calls = [_host_call(f"numpy.{x.__name__}", [Text("a"), Text("b")][: x.nin], ()).code for x in ufuncs]
    imports = "from satgrad.runtime.library.ufuncs import *\nfrom satgrad.runtime.library.intrinsics import *"
    kernel = kernel_of("a, b", f"return ({', '.join(calls)})", imports)
    for a, b in itertools.product([0.0, -0.0, 0.3, -1.5, 7.0, 1e308, math.inf, -math.inf, math.nan], repeat=2):
        for ufunc, found in zip(ufuncs, kernel([a, b])):
            with np.errstate(all="ignore"):
                expected = ufunc(*[a, b][: ufunc.nin])
            np.testing.assert_allclose(found, expected, rtol=1e-14, err_msg=f"{ufunc}({a}, {b})")
            has_sign = expected == 0 and "max" not in ufunc.__name__ and "min" not in ufunc.__name__
            assert not has_sign or np.signbit(found) == np.signbit(expected), (ufunc, a, b)


def test_a_sum_keeps_its_order_in_a_loop_of_any_length(backend):
    x = np.concatenate([[1e16], np.ones(63)])
    for count in (16, 32, "len(x)"):
        kernel = kernel_of("x", f"total = 0\nfor i in range({count}):\n    total += x[i]\nreturn (total,)")
        assert kernel([x]) == (1e16,)


JUGGLING = """
    a, b, c = np.zeros(n), np.ones(n), x
    for i in range(40):
        a, b = b, a
        if i % 3 == 0:
            c = a
        if i % 5 == 0:
            a = a.copy()
        if i % 7 == 6:
            b, c = either(c, a, i)
            continue
        noise = np.full(n, -1.0)
        a[i % n] += c[0] + b[1] + noise[0] * noise[1]
        if a[0] > 1e6:
            break
    return (a, b, c, a, x)
"""
EITHER = """
    @numba.njit
    def either(p, q, i):
        fresh = np.full(len(q), 2.0)
        if i < 10:
            return q, q
        return either(fresh, q, i - 10)[0].copy(), p
"""


@pytest.mark.parametrize("n", ["3", "len(x)"])
@pytest.mark.direct
def test_an_array_lives_as_long_as_any_variable_holds_it(n):
    kernel = kernel_of("x", f"    n = {n}{JUGGLING}", EITHER)
    for x in (numbers(3), numbers(6)[::2], *[numbers(4000)] * (n != "3")):
        results = kernel([x])
        assert_same(results, kernels._uncompiled(kernel.source)(x))
        assert results[0] is not x is results[4] and np.shares_memory(results[0], results[3])


@pytest.mark.direct
def test_large_arrays_are_aligned_and_small_ones_are_on_the_stack():
    kernel = kernel_of("n", "a = np.zeros(4)\na[n % 4] = 1.0\nb = np.zeros(n)\nb[0] = a[1]\nreturn (b,)")
    for n in (1, 9, 100_001):
        (b,) = kernel([n])
        assert (b.ctypes.data % 64, b[0], kernel.allocations, b.flags.writeable) == (0, 1.0, 1, True)


@pytest.mark.parametrize("shape", ["n", "(n, n)"])
def test_a_failed_allocation_is_a_memory_error(shape, backend):
    kernel = kernel_of("n", f"return (np.zeros({shape}),)")
    for n in (2**50, 2**61, 2**63 - 1):
        with pytest.raises(MemoryError):
            kernel([n])
    assert not kernel([0])[0].size and not kernel([2])[0].any()


@pytest.mark.parametrize(
    "body", ["if n:\n    y = 1\nreturn (y,)", "return ([n],)", "y = n\nwhile n:\n    y = np.empty(n)"]
)
@pytest.mark.direct
def test_text_outside_the_subset_is_a_fault_of_ours(body):
    with pytest.raises(InternalError):
        kernel_of("n", body)([1])


@pytest.mark.parametrize("iterations", [16, 32])
@pytest.mark.direct
def test_a_short_loop_that_cannot_be_a_vector_compiles_in_silence(iterations, capfd):
    loop = f"for i in range({iterations}):\n    z[i + 1] = math.lgamma(z[i]) + 2.0"
    body = f"z = np.full({iterations + 1}, x)\n{loop}\nreturn (z,)"
    expected = list(itertools.accumulate(range(iterations), lambda z, _: math.lgamma(z) + 2.0, initial=3.0))
    np.testing.assert_allclose(kernel_of("x", body, "import math")([3.0])[0], expected, rtol=1e-13)
    assert capfd.readouterr() == ("", "")
