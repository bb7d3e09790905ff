"""float32, the integer widths, and arrays of every layout, against NumPy."""

import operator

import numpy as np
import pytest
import scipy.sparse
from support.against_python import assert_not_compiled

import satgrad as sg

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
X32 = np.array([0.7, -1.3, 0.4, 2.1, -0.2, 0.9], np.float32)
BYTES = np.array([3, 200, 255, 0, 17, 128], np.uint8)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(dtype, seed=0):
    random = np.random.default_rng(seed)
    if dtype not in INTEGERS:
        return (random.normal(size=12) * 40).astype(dtype)
    info = np.iinfo(dtype)
    numbers = [info.min, info.max, 0, 1, 3, 7, *random.integers(info.min, info.max, 6, dtype)]
    return random.permutation(np.array(numbers, dtype))


def assert_same(got, wanted, ulps=0):
    if isinstance(wanted, tuple | list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, ulps)
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if ulps and wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=ulps * np.finfo(wanted.dtype).eps)
    else:
        np.testing.assert_array_equal(got, wanted)


def agrees(f, *args, ulps=0):
    assert_same(sg.jit(f, math="exact", optimize=False)(*args), f(*args), ulps)


def arithmetic(a, b):
    return a + b, a - b, a * b, a / b, a < b, a == b, -a, abs(a), np.maximum(a, b)


def bits(a, b):
    return a // b, a % b, a & b, a ^ b, ~a, a >> 3, a << 5, a >> b, a**3, np.sign(a), a * 0.5, a + 1, a > -1


@pytest.mark.parametrize(
    ("first", "second"),
    [(np.float32, np.float32), (np.float32, np.float64), (np.float32, np.int16), (np.int32, np.float32),
     (np.int8, np.uint8), (np.uint32, np.int32), (np.uint64, np.int64), (np.uint64, np.uint8), (np.int16, np.bool_)],
)  # fmt: skip
def test_promotion(first, second):
    agrees(arithmetic, sample(first), sample(second, 1))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.uint64])
def test_integers_wrap_round(dtype):
    agrees(bits, sample(dtype), sample(dtype, 1))


def test_scalars_promote_and_python_numbers_are_weak():
    def f(x, n, w):
        return x * 0.1, x + w, x * np.float64(w), n * 100, n + w, x * n, x < 0.1, float(x), int(n) * 100, type(x * 2)(w)

    agrees(f, np.float32(0.1), np.int8(77), 0.3)


def test_conversions():
    def f(x, u):
        narrowed = x.astype(np.float32), x.astype("int16"), np.uint8(abs(x[0])), np.float32(x), np.float32("inf")
        made = np.zeros(2, np.int32), np.ones_like(u), np.full(2, 0.1, "f4"), np.array([1, 2], np.uint16), np.int8()
        return narrowed, made, u.astype(float), u.astype(np.int8), np.array([u[0], u[1]]), np.eye(2, dtype=u.dtype)

    agrees(f, sample(np.float64), sample(np.uint64))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8])
def test_functions_give_the_dtypes_of_numpy(dtype):
    def f(a):
        square = a[:4].reshape(2, 2)
        totals = a.sum(), np.mean(a), a.max(), square.sum(axis=0), np.sum(a, dtype=np.float32), a.argmax()
        others = np.where(a > 1, a, 0), np.clip(a, 1, 5), a[np.array([1, 0], np.int8)], square.T.copy(), a[a > 1]
        return totals, others, square @ square, np.outer(a, a), np.float_power(a, 2), np.arange(3, dtype=dtype)

    agrees(f, np.abs(sample(dtype)), ulps=4)


def test_functions_of_small_integers_are_single():
    agrees(lambda a: np.sqrt(a), np.arange(5, dtype=np.int16))


def splitmix(state, out):
    for i in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)
        z = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        out[i] = z ^ (z >> 27)
    return out % 1000, out / 2.0**64, state


@pytest.mark.compiled
def test_a_hash_in_64_unsigned_bits():
    assert_same(*(f(np.uint64(2**63 + 5), np.zeros(50, np.uint64)) for f in (sg.jit(splitmix), splitmix)))


def recurrence(p, x):
    h, total = 1.0, 0.0
    for r in x:
        total += r * r / h
        h = p[0] + p[1] * r * r + 0.1 * h
    return total


@pytest.mark.compiled
def test_single_precision_gives_the_same_bits():
    p, x = np.float32([0.3, 0.6]), sample(np.float32)
    value, gradient = sg.value_and_grad(recurrence, math="exact")(p, x)
    assert_same(value, recurrence(p, x))
    assert_same(gradient, sg.grad(recurrence)(p.astype(float), x.astype(float)).astype(np.float32), ulps=8)


def test_derivatives_have_the_dtype_of_their_primal():
    def f(x, scale, w):
        return np.sum(np.sin(x) * scale * w * BYTES)

    args, slope = (X32, np.float32(2), np.ones(6)), np.cos(X32.astype(float)) * 2 * BYTES
    by_x, by_scale, by_w = sg.grad(f, (0, 1, 2))(*args)
    assert_same(by_x, slope.astype(np.float32), ulps=4)
    assert (type(by_scale), by_w.dtype) == (np.float32, np.float64)
    assert_same(sg.jvp(np.sin, (X32,), (X32,)), (np.sin(X32), np.cos(X32) * X32), ulps=4)
    assert_same(sg.vjp(np.sin, X32)[1](X32), (np.cos(X32) * X32,), ulps=4)
    assert_same(sg.grad(sg.grad(lambda x: x**3))(np.float32(2)), np.float32(12))


def test_a_custom_derivative_keeps_single_precision():
    def double(x):
        return x * 2

    sg.derivative(of=double)(lambda x: (x * 2, lambda ct: ct * 3))
    value, gradient = sg.value_and_grad(lambda x: double(x).sum())(X32)
    assert_same((value, gradient), (double(X32).sum(), np.full(6, 3, np.float32)), ulps=4)


def test_jit_writes_into_narrow_arrays():
    def f(x, counts, again):
        x[1:] *= 0.1
        x[0] = 1 / 3
        counts += 100
        counts[[0, 1]] = again[2:4] + 1
        np.add.at(counts, [5, 5], 90)
        return x

    compiled, plain = ([X32.copy(), (counts := BYTES.copy()), counts] for _ in range(2))
    assert sg.jit(f)(*compiled) is compiled[0]
    f(*plain)
    assert_same(compiled, plain)


def test_dtypes_pass_through_helpers_branches_and_lists():
    def swap(a, b):
        return b, a

    def f(x, image):
        best, kept, rows = -1, [], []
        for k in range(len(x)):
            if image[k] > best:
                best = image[k]
                kept.append(x[k] * 3)
                rows.append(image * 2)
        y = x
        for _ in range(3):
            y = y + 1 if y[0] < 2 else y * np.ones(6)
        return best, kept, np.array(kept), rows, np.array(rows), swap(x, image[1]), y, isinstance(x[0], np.float32)

    agrees(f, X32, BYTES)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a: a + 256, OverflowError),
        (lambda a: a[0] * -1, OverflowError),
        (lambda a: np.int8(int(a[1])), OverflowError),
        (lambda a: a.fill(300), OverflowError),
        (lambda a: np.add(a, np.arange(6), out=a), TypeError),
    ],
)
def test_what_does_not_fit_raises(f, error):
    for function in (f, sg.jit(f)):
        with pytest.raises(error):
            function(BYTES.copy())


MATRIX = np.arange(1.0, 13).reshape(3, 4)
LAYOUTS = {
    "strided": np.repeat(MATRIX, 2, axis=1)[::-1, ::2],
    "fortran": np.asfortranarray(MATRIX),
    "broadcast": np.broadcast_to(MATRIX[0], (3, 4)),
    "read-only": np.frombuffer(MATRIX.tobytes()).reshape(3, 4),
    "big-endian": MATRIX.astype(">f8"),
    "unaligned": np.frombuffer(b"." + MATRIX.tobytes(), offset=1).reshape(3, 4),
    "single": np.asfortranarray(MATRIX, np.float32)[:, ::-1],
}


@pytest.mark.parametrize(
    "layout",
    [pytest.param(name, marks=[pytest.mark.compiled] * (name in ("broadcast", "unaligned"))) for name in LAYOUTS],
)
def test_layouts(layout):
    def f(a):
        a[0, 0] = 0.0
        return np.sum(a.ravel() ** 2 * np.arange(12))

    a = LAYOUTS[layout]
    assert sg.grad(f)(a) == pytest.approx(2 * a * np.arange(12).reshape(3, 4))
    assert a[0, 0] != 0


def test_an_array_with_no_axes_is_a_number():
    assert_same(sg.value_and_grad(lambda x: x * x)(np.array(3, np.float32)), (np.float32(9), np.float32(6)))


@pytest.mark.parametrize(
    ("f", "argument", "remedy"),
    [
        (lambda z: z * 2, np.ones(2, complex), "real and imaginary"),
        (lambda z: z * 2, 1j, "real and imaginary"),
        (lambda x: x * 1j, 1.0, "real and imaginary"),
        (lambda x: complex(x, 1), 1.0, "real and imaginary"),
        (lambda x: x.astype(complex), X32, "real and imaginary"),
        (lambda x: x.sum(), np.ones(2, np.float16), "astype"),
        (lambda x: np.sqrt(x), BYTES, "astype"),
        (lambda x: x[0], np.array(["a"]), "convert it"),
        (lambda x: x.sum(), np.ma.array([1.0]), "filled"),
        (lambda a: a @ np.ones(2), scipy.sparse.eye_array(2).tocsr(), "toarray"),
        (lambda u: u.max(), sample(np.uint64), "operators and ufuncs"),
        (lambda a: operator.mul(a, 2), np.matrix(MATRIX), "asarray"),
    ],
)
def test_refusals(f, argument, remedy):
    assert __file__ in str(assert_not_compiled(f, argument, cause=remedy))
