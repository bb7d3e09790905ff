"""The twelve evals. Each takes a message's `input`, and gives a task for each of its functions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from programs import ba, det, gmm, hello, ht, kmeans, llsq, lse, lstm, ode, particle, saddle

import satgrad as sg


def as_lists(result):
    return np.asarray(result).tolist()


class Task(NamedTuple):
    run: Callable  # What is timed.
    encode: Callable = as_lists  # From its result to the message's `output`.


def task(function, args, encode=as_lists):
    return Task(partial(function, *args), encode)


def floats(data, *keys):
    return [np.array(data[key], dtype=np.float64) for key in keys]


def primal_and_gradient(function, *args):
    return {"primal": task(sg.jit(function), args), "gradient": task(sg.grad(function), args)}


def hello_tasks(x):
    return {"square": task(sg.jit(hello.square), [float(x)]), "double": task(sg.grad(hello.square), [float(x)])}


def ba_jacobian(cams, points, weights, obs, feats):
    """The arrays of the compressed rows, from the derivatives of each observation's own errors."""
    n, m, p = len(cams), len(points), len(weights)
    rows = np.empty(3 * p + 1, dtype=np.int64)
    cols = np.empty(31 * p, dtype=np.int64)
    vals = np.empty(31 * p)
    for i in range(p):
        a, b, weight_column = obs[i, 0], obs[i, 1], 11 * n + 3 * m + i
        _, pullback = sg.vjp(partial(ba.reprojection, feat=feats[i]), cams[a], points[b], weights[i])
        for row, cotangent in ((2 * i, (1.0, 0.0)), (2 * i + 1, (0.0, 1.0))):
            by_cam, by_point, by_weight = pullback(cotangent)
            rows[row] = start = 15 * row
            for k in range(11):
                cols[start + k], vals[start + k] = 11 * a + k, by_cam[k]
            for k in range(3):
                cols[start + 11 + k], vals[start + 11 + k] = 11 * n + 3 * b + k, by_point[k]
            cols[start + 14], vals[start + 14] = weight_column, by_weight
        rows[2 * p + i] = start = 30 * p + i
        cols[start], vals[start] = weight_column, sg.grad(ba.weight_penalty)(weights[i])
    rows[3 * p] = 31 * p
    return {"rows": rows, "cols": cols, "vals": vals}


def ba_tasks(data):
    p = data["p"]
    args = ba.expand_input(data["n"], data["m"], p, data["cam"], data["x"], float(data["w"]), data["feat"])

    def first_errors(errors):
        return {
            "reproj_error": {"elements": errors[0][0].tolist(), "repeated": p},
            "w_err": {"element": errors[1][0].item(), "repeated": p},
        }

    def ends(arrays):
        return {name: np.append(array[:30], array[-1]).tolist() for name, array in arrays.items()}

    return {
        "objective": task(sg.jit(ba.objective), args, first_errors),
        "jacobian": task(sg.jit(ba_jacobian), args, ends),
    }


def det_tasks(data):
    return primal_and_gradient(det.primal, *floats(data, "A"), data["ell"])


def gmm_tasks(data):
    names = ("alpha", "mu", "q", "l")
    args = *floats(data, *names, "x"), float(data["gamma"]), data["m"]

    def by_name(gradients):
        return dict(zip(names, map(as_lists, gradients), strict=True))

    return {
        "objective": task(sg.jit(gmm.objective), args),
        "jacobian": task(sg.grad(gmm.objective, wrt=names), args, by_name),
    }


def ht_jacobian(theta, us, *scene):
    """A row depends on no `us` but its own point's, so one shift of them all gives their columns."""

    def errors(inputs):
        return ht.objective(inputs[2:], us + inputs[:2], *scene)

    return sg.jacfwd(errors)(np.concatenate((np.zeros(2), theta)))


def ht_tasks(data):
    scene, model = data["data"], data["data"]["model"]
    theta, us = floats(data, "theta", "us")
    args = (
        theta,
        us.reshape(-1, 2),
        np.array(model["parents"]),
        *floats(model, "base_relatives", "inverse_base_absolutes", "base_positions", "weights"),
        np.array(model["triangles"]),
        model["is_mirrored"],
        np.array(scene["correspondences"]),
        *floats(scene, "points"),
    )
    jacobian = sg.jit(ht_jacobian) if len(us) else sg.jacfwd(ht.objective)
    return {"objective": task(sg.jit(ht.objective), args), "jacobian": task(jacobian, args)}


def kmeans_direction(points, centroids):
    """The Hessian is diagonal, so its product with ones is its diagonal."""
    gradient = sg.grad(partial(kmeans.cost, points))
    slope, diagonal = sg.jvp(gradient, (centroids,), (np.ones_like(centroids),))
    return slope / diagonal


def kmeans_tasks(data):
    args = floats(data, "points", "centroids")
    return {"cost": task(sg.jit(kmeans.cost), args), "dir": task(sg.jit(kmeans_direction), args)}


def llsq_tasks(data):
    return primal_and_gradient(llsq.primal, *floats(data, "x"), data["n"])


def lse_tasks(data):
    return primal_and_gradient(lse.primal, *floats(data, "x"))


def lstm_tasks(data):
    args = floats(data, "main_params", "extra_params", "state", "sequence")

    def flat(gradients):
        return np.concatenate(gradients, axis=None).tolist()

    return {
        "objective": task(sg.jit(lstm.objective), args),
        "jacobian": task(sg.grad(lstm.objective, (0, 1)), args, flat),
    }


def ode_last(x, s):
    return ode.primal(x, s)[-1]


def ode_tasks(data):
    args = *floats(data, "x"), data["s"]
    return {"primal": task(sg.jit(ode.primal), args), "gradient": task(sg.grad(ode_last), args)}


def in_each_mode(solve, start):
    modes = {"r": sg.grad, "f": sg.jacfwd}
    return {
        outer + inner: task(sg.jit(solve), (start, modes[outer], modes[inner])) for outer in modes for inner in modes
    }


def particle_tasks(data):
    return in_each_mode(particle.solve, float(data["w"]))


def saddle_from(start, outer, inner):
    """An array that is made here has a known length, as every array has for JAX."""
    return saddle.solve(np.array(start), outer, inner)


def saddle_tasks(data):
    return in_each_mode(saddle_from, tuple(map(float, data["start"])))


EVALS = {
    "hello": hello_tasks,
    "ba": ba_tasks,
    "det": det_tasks,
    "gmm": gmm_tasks,
    "ht": ht_tasks,
    "kmeans": kmeans_tasks,
    "llsq": llsq_tasks,
    "lse": lse_tasks,
    "lstm": lstm_tasks,
    "ode": ode_tasks,
    "particle": particle_tasks,
    "saddle": saddle_tasks,
}
