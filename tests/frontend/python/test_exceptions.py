import math

import numpy as np
import pytest
from support.against_python import (
    POINTS,
    assert_agrees,
    assert_agrees_everywhere,
    assert_refused,
    collector,
)

import satgrad as sg

PROGRAMS = []
program = collector(PROGRAMS)


class Diverged(ArithmeticError):
    pass


def checked(v):
    if v > 1.5:
        raise Diverged(f"{v:.1f} is too large")
    return math.sqrt(v)


def marking(x, marks):
    for k in range(len(x)):
        marks[k] = x[k] ** 2
        marks[k] += checked(x[k] + 0.75)
    return marks[0]


@program
def domain_error(x):
    total = 0.0
    for v in x:
        try:
            total += v
            total += math.log(v) * total
            total *= 0.9
        except ValueError:
            total -= v * v
    return total


@program
def index_error(x):
    try:
        return x[4] * x[0]
    except IndexError:
        return x[1] ** 2


@program
def every_clause(x):
    total = 0.0
    for v in x:
        try:
            y = checked(v)
        except Diverged:
            total += v**3
            continue
        except (KeyError, ValueError) as error:
            total += v if isinstance(error, ValueError) else 100.0
        else:
            total += y * v
        finally:
            total *= 0.8
        total += 0.1 * v
    return total


@program
def writes_before_the_fault_stay(x):
    marks, first = np.zeros(len(x)), 7.0
    try:
        first = marking(x, marks)
    except (ArithmeticError, ValueError):
        marks[-1] += x[0]
    return first * np.sum(marks * x)


@program
def writes_after_the_fault_do_not_happen(x):
    out, log = x.copy(), []
    for k in range(len(x) + 2):
        try:
            out[0] = out[0] * x[k] + 1.0 / (k - 1)
            log.append(math.sqrt(x[k]))
            out[:2] = out[:2] + x[k + 1]
        except (IndexError, ZeroDivisionError, ValueError):
            pass
    return np.sum(out**2) + sum(log)


@program
def a_list_survives_the_fault_that_ends_its_loop(x):
    items = [x[0], x[1]]
    try:
        for k in range(len(x)):
            items = [x[k] ** 2]
            items[k] = x[2]
    except IndexError:
        pass
    return sum(items)


@program
def only_its_own_class(x):
    try:
        return math.log(x[0]) + x[10]
    except ValueError:
        return x[0] * x[1]


@program
def the_first_fault_wins(x):
    try:
        return x[5] + math.log(x[0])
    except IndexError:
        return x[0] * x[1]


@program
def nested(x):
    total = 0.0
    for v in x:
        try:
            try:
                total += checked(v)
            except Diverged as error:
                total += v
                if v > 2:
                    raise
                raise KeyError("other") from error
            finally:
                total *= 0.7
        except KeyError:
            total += v * v
        except Exception:
            total -= np.sin(v)
    return total


@program
def raised_again(x):
    try:
        return checked(x[1]) * x[0]
    except ValueError:
        return x[0] ** 2
    except ArithmeticError as error:
        raise error


@program
def finally_overrides(x):
    for v in x:
        try:
            return checked(v - 0.75)
        finally:
            if v < 0:
                return v * v  # noqa: B012


@program
def breaks_out(x):
    total, k = 0.0, 0
    while True:
        try:
            total += x[k] * total + x[k]
        except IndexError:
            break
        k += 1
    return total


@program
def endless_loop_in_a_try(x):
    items, total = list(x), 0.0
    try:
        while True:
            total = 0.5 * total + items.pop() ** 2
    except IndexError:
        return total


@program
def certain_faults(x):
    settings = {"scale": 2.0}
    try:
        shift = settings["shift"]
    except KeyError:
        shift = x[0]
    try:
        assert x[0] > 0, "negative"
        raise Diverged
    except AssertionError:
        shift *= x[1]
    except Diverged:
        shift *= x[2]
    return shift


@program
def in_array_operations(x):
    total = x[0]
    try:
        total = total * np.sum(x[np.array([0, 4])])
        total = total * np.sum(x + np.ones(6))
    except (IndexError, ValueError):
        total = total * x[1]
    return total


@program
def in_comprehensions_and_conditions(x):
    try:
        roots = [math.sqrt(v + 1.1) for v in x]
        if math.log(x[0]) < 100:
            return sum(roots)
    except ValueError:
        return x[0] * x[2]
    return 0.0


@program
def no_garbage_is_allocated(x):
    try:
        return np.sum(np.ones(int(x[0] * np.inf))) + x[0]
    except OverflowError:
        return x[1]


@program
def one_helper_inside_and_outside(x):
    try:
        y = checked(x[0])
    except ValueError:
        y = x[0]
    return y * checked(x[2])


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_python(f):
    assert_agrees_everywhere(f)


def test_finally_runs_before_the_error_leaves_with_its_message():
    def f(x):
        try:
            x[0] = checked(x[1])
        finally:
            x[2] = 5.0

    x = POINTS[1].copy()
    with pytest.raises(Diverged, match="1.7 is too large"):
        sg.jit(f)(x)
    assert x.tolist() == [-0.6, 1.7, 5.0]


def test_a_limit_of_compiled_code_is_not_caught():
    def f(n):
        try:
            return n * n
        except OverflowError:
            return 0

    with pytest.raises(OverflowError, match="64 bits"):
        sg.jit(f)(2**40)


def test_a_handler_around_a_derivative_is_refused():
    def f(x):
        first = sg.grad(checked)(x[0])
        try:
            return sg.grad(checked)(x[1])
        except ValueError:
            return first

    assert_refused(f, "caught outside a derivative")


def test_the_contents_of_an_exception_are_read():
    def f(x):
        try:
            return checked(x[1])
        except ValueError as error:
            return error.args[0]

    assert sg.jit(f)(POINTS[0]) == f(POINTS[0])


@pytest.mark.compiled
def test_compiled():
    assert_agrees(every_clause, POINTS[2])
