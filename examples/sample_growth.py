"""Hamiltonian Monte Carlo on a model that is written with dataclasses: a population that grows until it is crowded."""

from dataclasses import dataclass

import numpy as np

import satgrad as sg


@dataclass
class Growth:
    log_start: float
    log_rate: float
    log_capacity: float

    def sizes(self, days):
        sizes = np.full(days, np.exp(self.log_start))
        for day in range(1, days):
            last = sizes[day - 1]
            sizes[day] = last * np.exp(np.exp(self.log_rate) * (1 - last / np.exp(self.log_capacity)))
        return sizes


@dataclass
class Model:
    growth: Growth
    log_noise: float

    def log_posterior(self, counts):
        """Log-normal errors, and flat priors."""
        errors = np.log(counts / self.growth.sizes(len(counts))) / np.exp(self.log_noise)
        return -0.5 * np.sum(errors**2) - len(counts) * self.log_noise


def hmc(log_density, x, rng, draws=2000, step=0.01, leaps=30):
    """`log_density(x)` gives a value and its gradient."""
    chain, (value, slope) = [], log_density(x)
    for _ in range(draws):
        momentum, size = rng.normal(size=len(x)), step * rng.uniform(0.5, 1)
        y, p, new_slope = x, momentum, slope
        for _ in range(leaps):
            p = p + 0.5 * size * new_slope
            y = y + size * p
            new_value, new_slope = log_density(y)
            p = p + 0.5 * size * new_slope
        if np.log(rng.random()) < new_value - value - 0.5 * (p @ p - momentum @ momentum):
            x, value, slope = y, new_value, new_slope
        chain.append(x)
    return np.array(chain)


def plot(models, counts):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    left.plot(np.transpose([model.growth.sizes(len(counts)) for model in models[::30]]), color="C0", alpha=0.1)
    left.plot(counts, "k.")
    left.set(xlabel="day", ylabel="population", title="counts, and curves from the posterior")
    right.plot(*np.exp([(model.growth.log_start, model.growth.log_rate) for model in models]).T, ".", alpha=0.2)
    right.set(xlabel="size on day 0", ylabel="rate of growth", title="draws")
    figure.savefig("sample_growth.png")
    print("drew sample_growth.png")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    counts = Growth(*np.log([10, 0.3, 500])).sizes(40) * rng.lognormal(0, 0.1, 40)

    # The sampler sees one vector; the model sees its fields.
    start = Model(Growth(*np.log([8, 0.35, 450])), np.log(0.3))
    density = sg.reabstract(sg.value_and_grad(Model.log_posterior), flat=start)
    chain = hmc(lambda x: density(x, counts), density.ravel(start), rng)[500:]

    for name, draws in zip(("start", "rate", "capacity", "noise"), np.exp(chain).T, strict=True):
        print(f"{name:9}{draws.mean():8.3f} +- {draws.std():.3f}")
    plot([density.unravel(x) for x in chain], counts)
