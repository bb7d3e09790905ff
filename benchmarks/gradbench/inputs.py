"""Synthetic inputs, shaped as GradBench's messages. The default sizes are those that are timed."""

import numpy as np


def generator():
    return np.random.default_rng(0)


def ba(n=88, m=64_298, p=383_937):
    cam = [0.3, -0.6, 0.4, 1.0, -2.0, 3.0, 400.0, 5.0, -8.0, 0.05, 0.01]
    return {"n": n, "m": m, "p": p, "cam": cam, "x": [2.0, 1.0, 12.0], "w": 0.4, "feat": [200.0, 100.0]}


def det(ell=10):
    return {"ell": ell, "A": generator().random(ell * ell)}


def gmm(d=64, k=50, n=1000):
    rng = generator()
    shapes = {"x": (n, d), "alpha": k, "q": (k, d), "l": (k, d * (d - 1) // 2)}
    drawn = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return {"d": d, "k": k, "n": n, "m": 0, "gamma": 1.0, "mu": rng.random((k, d))} | drawn


def ht(points=25_600, vertices=10_000, bones=22, triangles=1084):
    rng = generator()
    fingers = [parent for first in range(1, bones - 1, 4) for parent in (0, first, first + 1, first + 2)]
    frames = np.tile(np.eye(4), (2, bones, 1, 1))
    frames[:, :, :3] += 0.1 * rng.normal(size=(2, bones, 3, 4))
    weights = np.zeros((vertices, bones))
    weights[:, :4] = rng.dirichlet(np.ones(4), vertices)
    model = {
        "parents": [-1, *fingers, 0],
        "base_relatives": frames[0],
        "inverse_base_absolutes": frames[1],
        "base_positions": np.column_stack([rng.normal(size=(vertices, 3)), np.ones(vertices)]),
        "weights": rng.permuted(weights, axis=1),
        "triangles": rng.integers(min(vertices, 544), size=(triangles, 3)),
        "is_mirrored": False,
    }
    scene = {"points": rng.normal(size=(points, 3)), "correspondences": rng.integers(triangles, size=points)}
    return {"theta": rng.normal(size=26), "us": rng.random((points, 2)), "data": scene | {"model": model}}


def kmeans(k=1000, n=10_000, d=16):
    points = generator().random((n, d))
    return {"points": points, "centroids": points[-k:]}


def llsq(n=16_392, m=128):
    return {"x": generator().random(m), "n": n}


def lse(n=1_280_000):
    return {"x": generator().random(n)}


def lstm(layers=4, length=4096, width=14):
    rng = generator()
    shapes = {"main_params": (2 * layers, 4 * width), "extra_params": (3, width), "state": (2 * layers, width)}
    drawn = {name: rng.random(shape) for name, shape in shapes.items()}
    return drawn | {"sequence": rng.integers(2, size=(length, width))}


def ode(n=100_000, s=100):
    return {"x": generator().random(n), "s": s}


MODES = ("rr", "rf", "fr", "ff")
INPUTS = {  # Each eval's input, and the functions that are derivatives.
    "ba": (ba, "jacobian"),
    "det": (det, "gradient"),
    "gmm": (gmm, "jacobian"),
    "ht": (ht, "jacobian"),
    "kmeans": (kmeans, "dir"),
    "llsq": (llsq, "gradient"),
    "lse": (lse, "gradient"),
    "lstm": (lstm, "jacobian"),
    "ode": (ode, "gradient"),
    "particle": (lambda: {"w": 0.0}, *MODES),
    "saddle": (lambda: {"start": [1.0, 1.0]}, *MODES),
}
