"""Fit a GARCH(1, 1) model to simulated returns, by the exact gradient of a plain Python loop."""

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


def main():
    returns = simulate(TRUE, 20_000, np.random.default_rng(0))
    bounds = [(1e-6, None), (0.0, 1.0), (0.0, 0.999)]  # These keep the variance positive and finite.
    fit = minimize(sg.value_and_grad(garch), [0.3, 0.3, 0.3], args=(returns,), jac=True, bounds=bounds)
    if not fit.success:
        raise SystemExit(f"the fit failed: {fit.message}")

    print(f"GARCH(1, 1) on {len(returns)} simulated returns, fitted in {fit.nfev} gradient evaluations")
    print("         true  fitted")
    for name, true, fitted in zip(NAMES, TRUE, fit.x, strict=True):
        print(f"{name:6} {true:6.3f}  {fitted:6.3f}")
    print(f"negative log-likelihood {fit.fun:.3f}")


if __name__ == "__main__":
    main()
