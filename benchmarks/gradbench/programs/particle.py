"""particle: steer a charged particle to the origin.

The functions ff, fr, rf and rr all compute `solve`. `outer` and `inner` are the
transformations that give the two gradients.
"""

import numpy as np

from .descent import descend


def miss(w, inner):
    """Squared distance from the origin at which the particle crosses the x axis."""

    def potential(p):
        upper = np.sqrt((p[0] - 10.0) ** 2 + (p[1] - (10.0 - w)) ** 2)
        lower = np.sqrt((p[0] - 10.0) ** 2 + p[1] ** 2)
        return 1.0 / upper + 1.0 / lower

    dt = 0.1
    position = np.array([0.0, 8.0])
    velocity = np.array([0.75, 0.0])
    while True:
        force = -inner(potential)(position)
        ahead = position + dt * velocity
        if ahead[1] <= 0.0:
            break
        position = ahead
        velocity = velocity + dt * force
    crossing = position[0] - position[1] / velocity[1] * velocity[0]
    return crossing**2


def solve(w, outer, inner):
    return descend(lambda v: miss(v[0], inner), np.array([w]), outer)[0]
