"""Fit a GARCH(1, 1) model by maximum likelihood, with standard errors from the exact Hessian."""

import numpy as np
from scipy.optimize import minimize

import satgrad as sg

NAMES = ("omega", "alpha", "beta")
TRUE = np.array([0.1, 0.1, 0.8])


def garch(p, returns):
    """The negative log-likelihood, up to a constant."""
    h, total = 1.0, 0.0
    for r in returns:
        total += np.log(h) + r * r / h
        h = p[0] + p[1] * r * r + p[2] * h
    return 0.5 * total


def simulate(p, count, rng):
    h, returns = 1.0, rng.normal(size=count)
    for t in range(count):
        returns[t] *= np.sqrt(h)
        h = p[0] + p[1] * returns[t] ** 2 + p[2] * h
    return returns


def fit(returns):
    """The estimate, and its covariance."""
    bounds = [(1e-6, None), (0.0, 1.0), (0.0, 0.999)]  # These keep the variance positive and finite.
    found = minimize(sg.value_and_grad(garch), [0.3, 0.3, 0.3], args=(returns,), jac=True, bounds=bounds)
    if not found.success:
        raise SystemExit(f"the fit failed: {found.message}")
    return found.x, np.linalg.inv(sg.hessian(garch)(found.x, returns))


def plot(estimate, covariance, returns):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    steps, likelihood = np.linspace(-3, 3, 25), sg.value_and_grad(garch)
    for k, axes in enumerate(panels):
        # Along this line, the other parameters are at their best if the Hessian holds.
        line = estimate + np.outer(steps, covariance[k] / np.sqrt(covariance[k, k]))
        rise = np.array([likelihood(p, returns)[0] for p in line]) - likelihood(estimate, returns)[0]
        axes.plot(line[:, k], rise, ".", label="likelihood")
        axes.plot(line[:, k], steps**2 / 2, label="from the Hessian")
        axes.axvline(TRUE[k], color="grey", linestyle=":", label="true value")
        axes.set_xlabel(NAMES[k])
    panels[0].set_ylabel("rise in negative log-likelihood")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig("fit_garch.png")
    print("drew fit_garch.png")


if __name__ == "__main__":
    returns = simulate(TRUE, 20_000, np.random.default_rng(0))
    estimate, covariance = fit(returns)
    print(f"GARCH(1, 1) on {len(returns)} simulated returns")
    print("         true  fitted  std. error")
    for name, true, fitted, variance in zip(NAMES, TRUE, estimate, np.diag(covariance), strict=True):
        print(f"{name:6} {true:6.3f}  {fitted:6.3f}  {np.sqrt(variance):10.4f}")
    plot(estimate, covariance, returns)
