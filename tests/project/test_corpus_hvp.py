"""The script that checks `hvp` on a corpus, which the suite would otherwise never run."""

import numpy as np
import pytest
from support.corpus_hvp import check

import satgrad as sg


def energy(model, n):
    return np.sum(np.sin(model["scale"] * model["x"][:n]))


def with_a_hidden_factor(model, n):
    return sg.stop_gradient(model["scale"]) * energy(model, n)


def case(f):
    return {"fn": f, "args": ({"scale": 0.7, "x": np.array([0.3, -1.2, 0.8])}, 2), "argnums": [0]}


def test_only_a_product_that_matches_differences_passes():
    check(case(energy))
    with pytest.raises(AssertionError, match="off by"):
        check(case(with_a_hidden_factor))
