"""The gradient of a checkpointed simulation: its time beside `jit`, and the memory of the whole process."""

import numpy as np
from timing import in_new_process, peak_megabytes, seconds_per_call

import satgrad as sg

CELLS, STEPS = 5_000, 100_000
MOST_MEGABYTES, MOST_COST = 500, 15  # The cost is in runs of `jit`.
STEP = 1e-5
ROW = "{:16} {:>8} {:>11} {:>13} {:>10} {:>12}"


def heat_loops(start, steps):
    """Conduction that grows with the temperature."""
    u, new = start.copy(), start.copy()
    for _ in sg.checkpoint(range(steps)):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.1 * (1.0 + u[i] * u[i]) * (u[i - 1] - 2.0 * u[i] + u[i + 1])
        u, new = new, u
    return u @ u


def heat_slices(start, steps):
    u = start.copy()
    for _ in sg.checkpoint(range(steps)):
        u[1:-1] += 0.1 * (1.0 + u[1:-1] ** 2) * (u[:-2] - 2.0 * u[1:-1] + u[2:])
    return u @ u


def measure(function):
    """Seconds for the value and for the gradient, the peak in megabytes, and whether differences agree."""
    x, direction = np.sin(np.linspace(0, 9, CELLS)), np.cos(np.linspace(0, 7, CELLS))
    value, gradient, results = sg.jit(function), sg.grad(function), []
    value(x, 1), gradient(x, 1)
    calls = (value, x + STEP * direction), (gradient, x), (value, x - STEP * direction)
    before, slope, after = (seconds_per_call(lambda f=f, x=x: results.append(f(x, STEPS))) for f, x in calls)
    peak = peak_megabytes()
    is_right = np.isclose(results[1] @ direction, (results[0] - results[2]) / (2 * STEP), rtol=1e-6)
    return min(before, after), slope, peak, is_right


def run(keyword):
    print(ROW.format("function", "jit s", "gradient s", "gradient/jit", "peak MB", "tape MB else"))
    passed = True
    for function in (function for function in (heat_loops, heat_slices) if keyword in function.__name__):
        value, slope, peak, is_right = in_new_process(measure, function)
        figures = f"{value:.2f}", f"{slope:.2f}", f"{slope / value:.1f}", f"{peak:.0f}", 8 * CELLS * STEPS // 10**6
        is_over = peak > MOST_MEGABYTES or slope > MOST_COST * value
        print(ROW.format(function.__name__, *figures), "over the target" * is_over if is_right else "WRONG", flush=True)
        passed &= is_right
    return passed
