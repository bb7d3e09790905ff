# mypy: ignore-errors
"""The log-density of the multivariate normal distribution, for `distributions.py`."""

import math

import numpy as np

from satgrad.frontend.prelude.scipy.tails import constant

LOG_TAU = math.log(math.tau)
_CUTOFF = 1e6 * 2.0**-52  # To SciPy, an eigenvalue is zero below this fraction of the largest.


def _whitened(factor, columns):
    from scipy.linalg import solve_triangular

    return solve_triangular(factor, columns, lower=True, check_finite=False)


def _log_det(factor):
    return 2 * np.sum(np.log(np.diag(factor)))


def log_densities(deviations, cov):
    """The normal log density of a vector of deviations from the mean, or of each row of a matrix of them."""
    factor = np.linalg.cholesky(cov)
    white = _whitened(factor, deviations.T)
    return -0.5 * (np.sum(white * white, 0) + len(cov) * LOG_TAU + _log_det(factor))


def log_densities_in_range(deviations, cov):
    """The normal log densities of deviations from the mean, for a covariance C that may be singular.

    For any basis B of its range, C = F G⁻¹ Fᵀ with F = C B and G = Bᵀ F. So the basis needs no derivative, and equal
    eigenvalues do no harm.
    """
    values, vectors = np.linalg.eigh(constant(cov))
    cutoff = _CUTOFF * np.max(np.abs(values))
    if not values[0] >= -cutoff:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    lost = np.sum(values <= cutoff)
    if lost == 0:
        return log_densities(deviations, cov)
    basis = vectors[:, lost:] / np.sqrt(values[lost:])
    spans = (np.tril(cov) + np.tril(cov, -1).T) @ basis
    gram, inner = np.linalg.cholesky(spans.T @ spans), np.linalg.cholesky(basis.T @ spans)
    white = inner.T @ (_whitened(gram, np.eye(len(gram))).T @ _whitened(gram, spans.T @ deviations.T))
    inside = -0.5 * (np.sum(white * white, 0) + len(gram) * LOG_TAU + _log_det(gram) - _log_det(inner))
    return np.where(np.linalg.norm(deviations @ vectors[:, :lost], axis=-1) < 1e3 * cutoff, inside, -np.inf)
