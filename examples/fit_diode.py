"""Fit a diode with a resistance in series. Its current needs a ufunc of SciPy's, which `diode.rules` differentiates."""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.special import wrightomega

import satgrad as sg

THERMAL = 0.02585  # Volts, at 300 K.
TRUE = np.array([2.5e-9, 1.8, 0.6])  # The saturation current in amperes, the ideality, and the resistance in ohms.


def current(p, volts):
    """The solution of Shockley's equation, i = saturation * (exp((volts - i * resistance) / scale) - 1)."""
    saturation, ideality, resistance = p
    scale = ideality * THERMAL
    drop = saturation * resistance / scale
    return scale / resistance * wrightomega(np.log(drop) + drop + volts / scale) - saturation


def residuals(logarithms, volts, amperes):
    return np.log(current(np.exp(logarithms), volts) / amperes)


def plot(fitted, volts, amperes):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
    axes.semilogy(volts, amperes, ".", color="grey", label="measured")
    axes.semilogy(volts, current(fitted, volts), label="fitted")
    axes.set(xlabel="volts", ylabel="amperes")
    axes.legend()
    figure.savefig("fit_diode.png")
    print("drew fit_diode.png")


if __name__ == "__main__":
    volts = np.linspace(0.1, 1.5, 60)
    data = volts, current(TRUE, volts) * np.random.default_rng(0).lognormal(0, 0.03, len(volts))

    rules = sg.load_rules(Path(__file__).with_name("diode.rules"))
    jacobian = sg.jacobian(residuals, rules=rules)
    fitted = np.exp(least_squares(residuals, np.log([1e-8, 1.5, 1.0]), jacobian, args=data).x)
    print("saturation current {:.2e} A, ideality {:.3f}, resistance {:.3f} ohms".format(*fitted))
    plot(fitted, *data)
