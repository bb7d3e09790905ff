"""Fit one survival model to shards of data that stay on the workers of a Dask cluster."""

import numpy as np
from scipy.optimize import minimize

import satgrad as sg

try:
    from dask.distributed import Client, LocalCluster
except ModuleNotFoundError:
    raise SystemExit('this example needs Dask: run `pip install ".[dask]"` in your clone of satgrad') from None

SHAPE, SCALE, STUDY_ENDS = 1.5, 4.0, 6.0


def load_shard(number):
    """Stands for reading a file: how long each part lasted, or the end of the study if it never failed."""
    return np.minimum(SCALE * np.random.default_rng(number).weibull(SHAPE, 5000), STUDY_ENDS)


def weibull(p, times):
    """The negative log-likelihood of the log shape and log scale."""
    total = 0.0
    for time in times:
        z = np.exp(p[0]) * (np.log(time) - p[1])
        total += np.exp(z)
        if time < STUDY_ENDS:
            total -= p[0] + z - np.log(time)
    return total


def summed(client, function, shards):
    """The value and gradient over all the shards. Each worker compiles at its first task."""

    def objective(p):
        parts = client.gather([client.submit(function, p, shard) for shard in shards])
        return sum(value for value, _ in parts), sum(gradient for _, gradient in parts)

    return objective


def plot(shape, scale, times):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
    grid = np.linspace(0, STUDY_ENDS, 25, endpoint=False)
    axes.plot(grid, [np.mean(times > time) for time in grid], "k.", label="one shard")
    axes.plot(grid, np.exp(-((grid / scale) ** shape)), label="fitted to all")
    axes.set(xlabel="years", ylabel="share still working")
    axes.legend()
    figure.savefig("fit_on_dask.png")
    print("drew fit_on_dask.png")


def main(client):
    shards = client.map(load_shard, range(8))
    found = minimize(summed(client, sg.value_and_grad(weibull), shards), [0.0, 1.0], jac=True, method="L-BFGS-B")
    shape, scale = np.exp(found.x)
    print(f"shape {shape:.3f} and scale {scale:.3f}, after {found.nfev} gradients over {len(shards)} shards")
    plot(shape, scale, shards[0].result())


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:  # For a cluster of your own: Client(address).
        main(client)
