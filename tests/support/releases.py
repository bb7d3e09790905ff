"""The cases in which an old release of NumPy or SciPy is no oracle, since satgrad follows the release that mended it.

The "Versions" section of docs/testing.md lists them for users.
"""

from importlib.metadata import version

import pytest
from numpy.lib import NumpyVersion

# For each release, the cases that it mended. One of `numpy_table.py` is an expression and the name of its data.
MENDED = {
    ("numpy", "2.3.0"): [
        ("np.linalg.norm(x, np.inf)", "empty"),
        ("np.linalg.norm(a, 1)", "empty"),
        ("np.linalg.norm(q, 2)", "empty"),
        "k[k] = 1",
    ],
    ("numpy", "2.4.1"): [("np.float64(x)", "single"), "rare successes", "np.fix(x)[0]"],
    ("scipy", "1.16.0"): ["special.logsumexp(x[:2], b=x[2:]) + special.logsumexp(x[[0, 3]])"],
    ("scipy", "1.17.0"): [
        ("scipy.linalg.solve(q, a)", "awkward"),
        ("scipy.linalg.solve(q, a, assume_a='sym')", "awkward"),
        ("scipy.special.multigammaln(x + 1, 2)", "awkward"),
        "special.multigammaln(x, 2)",
        "special.fdtr(3, x[:, :-3], y[:, :-3]), special.fdtrc(x[:, :-3], 2.5, y[:, :-3])",
        "special.comb(np.arange(3)[:, None], np.arange(3), repetition=True)",
    ],
}
UNMENDED = {case for (name, first), cases in MENDED.items() if NumpyVersion(version(name)) < first for case in cases}


def skip_if_unmended(case):
    if case in UNMENDED:
        pytest.skip("a later release of the library mends this")
