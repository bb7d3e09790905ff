"""Sparse Hessians beside the gradient of the same function, and how finding their patterns grows."""

import numpy as np
from timing import best_times

import satgrad as sg

SIZES = (100_000, 1_000_000)
ROW = "{:11} {:>9} {:>8} {:>12} {:>11} {:>17} {:>11} {:>16}"


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def arrowhead(x):
    """Its Hessian has a full row and a full column."""
    return np.sum((x[1:] ** 2 + x[0] ** 2) ** 2 - 4.0 * x[1:])


def one_sided(x):
    """Its path depends on the point, so each new point is checked against the last."""
    total = 0.0
    for i in range(1, len(x) - 1):
        if x[i] > 1.0:
            total += (x[i] - x[i - 1]) ** 4
        else:
            total += (x[i] - x[i + 1]) ** 4
    return total


def measure(function, n):
    """Print a row, and return whether the matrix agrees with differences of the gradient."""
    rng = np.random.default_rng(0)
    x, direction = rng.choice([0.6, 1.1], n) + 0.3 * rng.random(n), rng.random(n)
    gradient, hessian = sg.grad(function), sg.sparse_hessian(function)
    expected = (gradient(x + 1e-5 * direction) - gradient(x - 1e-5 * direction)) / 2e-5
    is_right = np.allclose(hessian(x) @ direction, expected, rtol=1e-6, atol=1e-5)

    def at_a_new_point():
        x[0] += 1e-9
        hessian(x)

    times = best_times({"gradient": lambda: gradient(x), "hessian": at_a_new_point})
    times |= best_times({"pattern": lambda: sg.sparse_hessian(function).colours(x)})
    slope, matrix, pattern = (1e3 * seconds for seconds in times.values())
    figures = f"{slope:.3f}", f"{matrix:.2f}", f"{matrix / slope:.1f}", f"{pattern:.0f}", f"{1e6 * pattern / n:.0f}"
    print(ROW.format(function.__name__, n, sum(hessian.colours(x)), *figures), "" if is_right else "WRONG", flush=True)
    return is_right


def run(keyword):
    headings = "gradient ms", "Hessian ms", "Hessian/gradient", "pattern ms", "pattern ns per n"
    print(ROW.format("function", "n", "colours", *headings))
    functions = [function for function in (rosenbrock, arrowhead, one_sided) if keyword in function.__name__]
    results = [measure(function, n) for function in functions for n in SIZES]
    return all(results)
