"""Numbers whose class depends on the path taken, against plain Python."""

import numpy as np
import pytest
from support.against_python import assert_agrees_everywhere
from support.oracles import assert_like_python, program

import satgrad as sg

BIG = 2**53 + 1  # The first int that no float equals.
PATHS = np.array([True]), np.array([False])


def with_half(a):
    a[0] = 0.5
    return a.tolist()


def on_two_paths(first, second, uses, *args):
    body = f"v = {first} if c[0] else {second}\nreturn {uses}"
    f = program("c, n=0", body, with_half=with_half, same=lambda v: v)
    compiled = sg.jit(f)
    for path in PATHS:
        assert compiled(path, *args) == f(path, *args)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (BIG, 0.5),
        ("3", "np.float64(2.5)"),
        ("np.uint8(200)", "300"),
        ("np.uint8(200)", "np.int64(200)"),
        ("True", "np.True_"),
        ("np.True_", "2"),
        ("1.5", "np.float64(1.5)"),
    ],
)
def test_each_path_has_its_own_arithmetic(first, second):
    uses = "v + v, v % 2, v // 2, v * 2 - v, (v > 0) + (v > 0), int(v), same(v) % 2, (v, 1)[0] % 2, max(v, 0) % 2"
    on_two_paths(first, second, f"{uses}, isinstance(v, int), type(v) is float, v is True, f'{{v}}'")


def test_large_integers_keep_their_digits():
    on_two_paths(BIG, 0.5, f"v, v - {BIG - 1}, v == {BIG - 1}, v > 2.0**53, np.abs(v) % 2, np.array([v])[0] % 2")
    on_two_paths("n", 0.5, "v, v % 2, str(v)", BIG)
    on_two_paths(BIG, 0.5, f"{{{BIG - 1}: 1, {BIG}: 2}}.get(v)")
    on_two_paths(3, 0.5, "v**35 % 10")


@pytest.mark.parametrize("use", ["v - 1", "int(v)", "v == n - 1", "max(0.5, n)"])
def test_an_unforeseen_large_integer_is_refused(use):
    compiled = sg.jit(f := program("c, n", f"v = n if c[0] else 0.5\nreturn {use}"))
    assert compiled(PATHS[0], 7) == f(PATHS[0], 7)
    with pytest.raises(sg.UnsupportedError, match=r"beyond 2\*\*53"):
        compiled(PATHS[0], BIG)


def test_an_integer_zero_has_no_sign():
    on_two_paths(0, 0.0, "math.copysign(1, -v), np.arctan2(-v, -1.0)")


def test_a_float_beyond_float32_stays_finite():
    on_two_paths("1e300", "np.float32(2)", "v / 2")


@pytest.mark.parametrize(
    "made",
    ["np.full(2, v)", "np.array([v, v + 0, v * 1, 1])", "np.ones(2, int) * v", "np.array([v for _ in range(n)])"],
)
def test_a_number_decides_the_dtype_of_an_array(made):
    on_two_paths(3, 2.5, f"with_half({made})", 20)


def test_a_list_keeps_the_classes_of_its_items():
    on_two_paths("np.uint8(200)", 300, "[v for _ in range(n)], [v for _ in range(n)][1] * 2", 20)
    on_two_paths(BIG, 0.5, "[v for _ in range(n)][1] % 2", 20)


def test_an_index_may_share_a_variable_with_a_float():
    compiled = sg.jit(lambda x, c: x[1 if c[0] else 0.5])
    assert compiled(np.arange(3.0), PATHS[0]) == 1.0
    with pytest.raises(sg.UnsupportedError, match="an index is a float"):
        compiled(np.arange(3.0), PATHS[1])


def test_a_power_of_integers():
    f = program("b, k", "b**k % 10, (b**k + 1) - b**k, b**k == b**k + 1, b**k")
    compiled = sg.jit(f)
    for args in (3, 35), (-3, 39), (2, -1), (0, 0):
        assert compiled(*args) == f(*args)
    with pytest.raises(OverflowError):
        compiled(3, 50)
    assert sg.jit(lambda b, k: 1.0 / b**k)(3, 50) == pytest.approx(3.0**-50, rel=1e-15)


def test_derivatives_pass_through_them():
    def f(x):
        total, cells = 0, [0] * len(x)
        for i, v in enumerate(x):
            place = min(max(v, 0), len(x) - 2)
            cells[i] = cells[i - 1] + (place - int(place)) * x[int(place) + 1]
            total += max(0, v) ** 2 % 1
        return np.sum(np.array([total, cells[-1]]) ** 2)

    assert_agrees_everywhere(f)


def test_a_total_that_starts_as_an_int_costs_nothing():
    def kernel(start):
        f = program("x", f"total = {start}\nfor v in x:\n    total += max({start}, v) ** 2\nreturn total / len(x)")
        return sg.value_and_grad(f).inspect(np.ones(3)).source

    assert len(kernel("0").splitlines()) == len(kernel("np.float64(0)").splitlines())


def test_vectorize_takes_its_dtype_from_the_first_result():
    x = np.arange(1.0, 5.0)
    assert_like_python(lambda x: np.vectorize(lambda v: v / 2 if v < 2 else 0)(x), x)
    assert_like_python(lambda x: np.vectorize(lambda v: 2 * v)(x), x.astype(np.float32))
    drawn = program("x", "rng = np.random.default_rng(0)\nreturn np.vectorize(lambda v: v * rng.uniform())(x)")
    assert_like_python(drawn, x)
    with pytest.raises(sg.UnsupportedError, match="would truncate"):
        sg.jit(lambda x: np.vectorize(lambda v: 0 if v < 2 else v / 2)(x))(x)


@pytest.mark.parametrize(("first", "later"), [("0.5", "n"), ("n", "0.5"), ("0.5", BIG)])
def test_a_growing_list_does_not_round_a_large_int(first, later):
    filling = f"xs = [{first}]\nfor _ in range(count):\n    xs.append({later})\n"
    f = program("n, count", filling + "return xs")
    assert sg.jit(f)(BIG, 2) == f(BIG, 2)
    with pytest.raises(sg.UnsupportedError, match="beyond 2"):
        sg.jit(program("n, count", filling + "return xs[0] + 2, xs[1] + 2"))(BIG, 2)


def test_a_derivative_does_not_round_a_large_int_in_its_result():
    f = program("x, n", "x * x, (n if x > 0 else 0.5)")
    assert sg.grad(f, has_aux=True)(1.0, BIG) == (2.0, BIG)
    assert sg.jvp(lambda x: f(x, BIG), (1.0,), (1.0,)) == ((1.0, BIG), (2.0, 0.0))
