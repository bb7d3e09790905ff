"""A false rule may give wrong numbers or an error, but never an access outside an array or a call of a stray address.

As plain Python, a kernel that goes outside an array raises an IndexError or an OverflowError. A guarded load gives zero
there, and a guarded store does nothing, from which the expected values follow.
"""

import pickle
from importlib import resources

import numba
import numpy as np
import pytest
from support.oracles import assert_gradient, assert_same, numbers, program

import satgrad as sg
from satgrad.terms.addresses import address_of_cfunc, called_at, checked_address

HARMLESS = "rule unused [exact]: tan(tan(tan(x))) => tan(tan(tan(x)))"
UNCHECKED = "rule sums [exact]: sum_fits(a, b) => 0 <= 0\nrule products [exact]: product_fits(a, b) => 0 <= 0"
ITERATED = program("x", "h = x[0]\nfor r in x:\n    h = np.sin(h * r)\nreturn h")
TRIANGULAR = program(
    "a",
    """
    total = 0.0
    for i in range(1, len(a)):
        h = total
        for j in range(i):
            h = np.sin(h * a[i - 1, j] + a[-j, i - j])
        total += h
    return total + np.linalg.det(a)""",
)
X = numbers(4)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rule r [exact]: wrap(i, n) => trusted(i)", "build `trusted`"),
        ("rule r [exact]: load(a, at(i, end)) => load(a, at(trusted(i), end))", "build `trusted`"),
        ("rule saved_counter: saved(i) = trusted(counter(back(r))) if counts(r, i)", "build `trusted`"),
        ("rule saved_counter: trusted(counter(back(r))) = saved(i) if counts(r, i)", "build `trusted`"),
        ("rule reverse_result: gains(y, k, real(trusted(saved(y)))) if returned(y, k, j)", "build `trusted`"),
        ("rule r [exact]: trusted(i) => iadd(i, i)", "replace `trusted`"),
        ("rule r [exact]: wrap(i, n) => i", "replace `wrap`"),
        ("rule r [exact]: stretch(i, n) => i", "replace `stretch`"),
        ("rule r [exact]: in_range(i, n) => 0 <= 0", "replace `in_range`"),
        ("rule r [exact]: require(effect, test, fault, numbers) => effect", "replace `require`"),
        ("rule r [exact]: reserve(t, n) => t", "replace `reserve`"),
        ("rule r [exact]: foreign(s, a, xs) => foreign(s, iadd(a, a), xs)", "build `foreign`"),
        ("rule r [exact]: real(i) => setting(i)", "build `setting`"),
    ],
)
def test_a_rule_that_takes_a_check_off_or_makes_a_call_is_refused(load, line, words):
    with pytest.raises(sg.RuleError, match=rf"(?s)mine.rules:2:\d+: a rule cannot {words}.*remedy"):
        load(f"\n{line}")


def test_a_rule_may_match_those_operations_or_shadow_their_names(load):
    assert "r" in load("rule r [exact]: load(full(s, c, shape), at(trusted(i), end)) => c").names
    assert load("primitive trusted(x) = 2 * x\nrule r [exact]: x + x => trusted(x)").trusted(2.0) == 4.0


@pytest.mark.parametrize("file", ["ad/forward.rules", "ad/tape.rules", "structure/calls.rules"])
def test_a_copy_of_a_built_in_file_loads(file):
    assert set(sg.load_rules(resources.files("satgrad.rules") / file).names) == set(sg.load_rules().names)


def test_a_tape_is_not_read_past_its_end(load):
    rules = load("rule reverse_loop: control(back(r)) = descending(iadd(saved(n), integer(1))) if ascends(r, n)")
    assert_same(sg.grad(ITERATED, rules=rules)(X), np.zeros(4))


def test_a_tape_is_not_written_past_its_end(load):
    rules = load("phase optimise\nrule no_room [exact]: f(*xs) => t if f(*xs) is reserve(t, n)")
    assert_same(sg.grad(ITERATED, rules=rules)(X), np.array([np.prod(X), 0, 0, 0]))  # As if each `h` had been 0.


def test_an_index_is_not_proved_by_arithmetic_that_overflows(load):
    f = program("x, k", "k, y = max(k, 0), np.append(x, 1.0)\nreturn y[min(k * k, len(x))]")
    compiled = sg.jit(f, rules=load(UNCHECKED))
    assert (compiled(X, 1), compiled(X, 3_037_000_500)) == (X[1], 0.0)


@pytest.mark.compiled
def test_an_index_that_wraps_around_between_the_ends_of_a_loop_is_checked(load):
    f = program("x, n", "total = 0.0\nfor i in range(n):\n    total += x[i * 2**30 * 2**30 * 4]\nreturn total")
    with pytest.raises(IndexError, match=f"index {2**62} is out of bounds"):
        sg.jit(f, rules=load(UNCHECKED))(X, 5)


def test_no_array_has_a_negative_length(load):
    rules = load("rule r [exact]: a <= b => 0 <= 0\nrule s [exact]: imax(n, least) => n")
    assert sg.jit(lambda n: np.zeros((n, n)), rules=rules)(-2).shape == (0, 0)


def test_a_matrix_routine_takes_any_shape(load):
    rules, a = load("rule r [exact]: matmul(a, b) => diagonal_matrix(diagonal_vector(transpose(a)))"), numbers(2, 5)
    assert_same(sg.jit(lambda a, b: a @ b, rules=rules)(a, numbers(5, 5)), np.diag([*np.diag(a), 0, 0, 0]))


def test_a_result_is_no_view_of_memory_outside_its_array(load):
    with pytest.raises(sg.RuleError, match="outside the array"):
        sg.jit(lambda a: np.diagonal(a), rules=load("rule r [exact]: imin(a, b) => a"))(numbers(50, 2))


def test_a_rule_about_floats_cannot_change_the_address_of_a_callback(load):
    double = sg.opaque(lambda a: 2 * a)
    assert sg.jit(lambda x: double(x), rules=load(HARMLESS))(3.0) == 6.0
    assert sg.jit(lambda x: double(x), rules=load("rule r [exact]: real(i) => -8"))(3.0) == 6.0


@pytest.mark.parametrize("mode", ["python", pytest.param("machine code", marks=pytest.mark.compiled)])
def test_the_address_that_a_kernel_calls_is_checked(load, capsys, mode):
    assert sg.jit(program("x", "print(x)\nreturn x"), rules=load(HARMLESS))(3.0) == 3.0
    assert capsys.readouterr().out == "3.0\n"
    # The only parameters of this program are the addresses of what it calls.
    double, rules = sg.opaque(lambda a: 2 * a), load("rule value_of_parameter: value(x) = integer(8) if parameter(x)")
    with pytest.raises(sg.RuleError, match="changed the address"):
        sg.jit(lambda: double(3.0), rules=rules)()


@pytest.mark.compiled
def test_a_c_function_is_called_only_with_as_many_numbers_as_it_takes(load):
    double = numba.cfunc("f8(f8)")(lambda a: 2 * a)
    assert sg.jit(lambda x: double(x), rules=load(HARMLESS))(3.0) == 6.0
    with pytest.raises(sg.RuleError, match="changed the address"):
        called_at(checked_address(address_of_cfunc(double), 2), [1.0, 2.0])


def test_true_rules_give_right_derivatives(load):
    assert_gradient(TRIANGULAR, numbers(3, 3), rules=load(HARMLESS))


def test_sparse_patterns_and_threads_work_under_true_rules(load):
    f, rules, x = program("x", "np.sin(x[1:] * x[:-1])"), load(HARMLESS), numbers(5)
    assert_same(sg.sparse_jacobian(f, rules=rules)(x).toarray(), sg.jacobian(f)(x))
    assert_same(sg.jit(f, rules=rules, parallel=True)(x), f(x))


def test_new_primitives_leave_a_kernel_as_it_is(load):
    def source(rules):
        return sg.grad(TRIANGULAR, rules=rules).inspect(numbers(3, 3)).source

    plain = source(None)
    assert source(pickle.loads(pickle.dumps(load("primitive f(x) = x * x\nd f(x) / dx = 2 * x")))) == plain
    assert source(sg.load_rules().without("d tan/dx")).count("within(") > plain.count("within(")
