"""A random program, a check of it and the way to compile it, all drawn from one seed."""

import contextlib
import os
import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from unittest import mock

import numba
import numpy as np
from fuzz import properties
from fuzz.programs import Writer, with_mistake
from support.backends import on_both_backends

from satgrad.egraph.extraction.extractor import Extraction
from satgrad.lowering import threads
from satgrad.passes.ad import speculation, zero_factors
from satgrad.passes.loops import extremum_search, fission, gathers, interchange
from satgrad.runtime import kernel
from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.llvm import pieces
from satgrad.runtime.system import chunks

_OPTIONS = [  # With how often each is drawn.
    ({}, 18),
    ({"math": "algebra"}, 6),
    ({"math": "exact"}, 3),
    ({"parallel": True}, 3),
    ({"optimize": False}, 2),
    ({"debug": True}, 1),
]


@jitable
def _many_chunks(iterations, work, totals):
    return min(iterations, chunks.MOST_CHUNKS)


# So that what is meant for long loops happens to short ones.
_SCALED_DOWN = {
    interchange: {"LANES": 2, "_STRIDED_ITERATIONS": 3},
    extremum_search: {"STRETCH": 2},
    fission: {"STRETCH": 2, "_LEAST_COST": 0.0, "_COST_PER_NOTE": 0.0},
    gathers: {"STRETCH": 2},
    zero_factors: {"_LEAST_COST": 0.0},
    pieces: {"LONGEST_BLOCK": 30, "LONGEST_PIECE": 12},
    speculation: {"SCAN_COST": 0.0},
    threads: {"LEAST_WORK": 0.0},
    chunks: {"chunk_count": _many_chunks},
}
_COSTLY = ("second_order", "hessian")


@dataclass(frozen=True)
class Case:
    check: str
    seed: int
    source: str
    options: dict = field(default_factory=dict)
    is_perturbed: bool = False
    is_compiled: bool = False
    on_both: bool = False  # Whether machine code is made by both back ends, which must agree.

    def run(self):
        """How many comparisons were made. All of them agreed."""
        # Only a long axis fills a vector register, and only machine code has those.
        sizes, is_scaled_down = [3, 1, 5, 2, 4, 7, *[35] * self.is_compiled], not self.is_compiled or self.seed % 3
        with contextlib.ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore"))
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(mock.patch.dict(os.environ, SATGRAD_CACHE_DIR=cache))
            stack.enter_context(mock.patch.object(numba.config, "DISABLE_JIT", not self.is_compiled))
            trial = properties.Trial(self.source, self.seed, self.options, sizes)
            if not self.is_compiled:
                stack.enter_context(mock.patch.object(kernel, "_uncompiled", _on_poisoned_memory))
                stack.enter_context(mock.patch.object(chunks, "on_threads", lambda count: range(count)[:: trial.order]))
            if self.is_compiled and self.on_both:
                stack.enter_context(on_both_backends())
            for module, thresholds in _SCALED_DOWN.items() if is_scaled_down else ():
                stack.enter_context(mock.patch.multiple(module, **thresholds))
            if self.is_perturbed:
                stack.enter_context(_perturbed_extraction(self.seed))
            getattr(properties, self.check)(trial)
        return trial.comparisons


def drawn(seed, check=None, is_compiled=False, on_both=False):
    chance = random.Random(seed)
    check = check or chance.choices(list(properties.CHECKS), list(properties.CHECKS.values()))[0].__name__
    options = chance.choices(*zip(*_OPTIONS))[0]
    options = {} if "debug" in options and check in _COSTLY else options  # These rely on a plain gradient.
    source = Writer(chance).module(chance.choice([1, 2, 3] if check in _COSTLY else [1, 2, 2, 3, 3, 4, 6]))
    source = with_mistake(source, chance) if check == "mistake" else source
    return Case(check, seed, source, options, chance.random() < 0.4, is_compiled, on_both)


def _on_poisoned_memory(source, _uncompiled=kernel._uncompiled):
    """Fresh memory is often zero, which would hide a read of what was never written."""
    return mock.patch.object(np, "empty", _poisoned)(_uncompiled(source))


def _poisoned(*args, _empty=np.empty, **keywords):
    array = _empty(*args, **keywords)
    if array.dtype.kind in "fib":
        array.fill(np.nan if array.dtype.kind == "f" else 99)
    return array


def _perturbed_extraction(seed):
    """Any member of a class must be right, so costs may be anything."""
    chance, true_cost = random.Random(seed), Extraction._cost
    factors = defaultdict(lambda: chance.lognormvariate(0, 3))

    def cost(self, member, scope):
        return true_cost(self, member, scope) * factors[member.op, member.args]

    return mock.patch.object(Extraction, "_cost", cost)
