"""saddle: a min-max problem solved by nested gradient descent.

The functions ff, fr, rf and rr all compute `solve`. `outer` and `inner` are the
transformations that give the two gradients.
"""

import numpy as np

from .descent import descend


def payoff(x, y):
    return (x[0] ** 2 + x[1] ** 2) - (y[0] ** 2 + y[1] ** 2)


def best_reply(x, start, differentiate):
    return descend(lambda y: -payoff(x, y), start, differentiate)


def solve(start, outer, inner):
    def worst_case(x):
        return payoff(x, best_reply(x, start, inner))

    x = descend(worst_case, start, outer)
    y = best_reply(x, start, outer)
    return np.concatenate((x, y))
