"""The optimiser of particle and saddle."""

import numpy as np


def norm(v):
    return np.sqrt(np.sum(v * v))


def descend(f, start, differentiate):
    """Minimise f by gradient descent with an adaptive step. `differentiate(f)` gives its gradient."""
    x = start
    value = f(x)
    slope = differentiate(f)(x)
    rate = 1e-5
    streak = 0
    while norm(slope) > 1e-5:
        if streak == 10:
            rate *= 2.0
            streak = 0
        trial = x - rate * slope
        if norm(trial - x) <= 1e-5:
            break
        trial_value = f(trial)
        if trial_value < value:
            x = trial
            value = trial_value
            slope = differentiate(f)(x)
            streak += 1
        else:
            rate *= 0.5
            streak = 0
    return x
