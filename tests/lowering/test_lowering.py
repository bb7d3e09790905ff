"""Random terms, which reach what Python programs seldom do: old versions of buffers, and accesses out of range."""

import copy
import os
import random

import numpy as np
import pytest

from satgrad.lowering.module import lower
from satgrad.passes.order import Passes
from satgrad.passes.tidy import tidy
from satgrad.rules.dsl.ruleset import Engine, built_in_rules
from satgrad.runtime.kernel import Kernel
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.program import TOP, Function, Kind, Place, Slot
from satgrad.terms.support.errors import Fault
from satgrad.terms.types import EFFECT, INT, REAL, Buffer
from satgrad.terms.verify import verify

EFFORT = float(os.environ.get("SATGRAD_EXAMPLES", "1"))
PRIMITIVES = Engine(built_in_rules()).primitives
VECTOR = Buffer(REAL, 1)
TYPES = VECTOR, VECTOR, REAL, REAL, INT
FAULTS = [Fault(ValueError, ((f"check {number}",),), None) for number in range(3)]


class Terms:
    """Assigns to a few variables at random, so that each value is used no, one or many times."""

    def __init__(self, seed):
        self.random, self.build = random.Random(seed), Builder(PRIMITIVES)
        self.variables = [self.build.parameter(Place(index), type) for index, type in enumerate(TYPES)]
        self.variables += [self.variables[0], self.build.constant(None)]
        self.lengths = [self.build("dim", buffer, 0) for buffer in self.variables[:2]]

    def any(self, type):
        return self.random.choice([node for node in self.variables if node.type == type])

    def integer(self, region, depth=1):
        choose, build = self.random.choice, self.build
        if depth and choose([True, False]):
            op = choose(["iadd", "iadd", "isub", "imul", "imod", "imin", "wrap", "stretch"])
            return build(op, self.integer(region, depth - 1), self.integer(region, 0))
        counters = [build.counter(loop) for loop in region.outwards() if loop.is_loop]
        return choose([*counters * 4, self.any(INT), choose(self.lengths), *map(build.constant, (0, 1))])

    def real(self, region):
        if self.random.random() < 0.4:
            return self.any(REAL)
        return self.build("load", self.any(VECTOR), self.integer(region, 2))

    def test(self, region):
        if self.random.random() < 0.5:
            return self.build("lt", self.real(region), 0.137)
        return self.build(self.random.choice(["lt", "ne", "in_range"]), self.integer(region), self.integer(region))

    def value(self, old, region):
        build, choose = self.build, self.random.choice
        if old.type is EFFECT:
            inside = build("in_range", self.integer(region), choose(self.lengths))
            return build("require", old, inside, choose(range(len(FAULTS))))
        if old.type is INT:
            return build("imod", self.integer(region), 5)
        x, y = self.real(region), build("sin", build("mul", self.real(region), self.real(region)))
        if old.type is REAL:
            total = build(choose(["add", "sub"]), old, y)
            return choose([x, y, total, total, build("select", self.test(region), total, choose([old, x]))])
        update = build(choose(["store", "add_at"]), choose([old, old, self.any(VECTOR)]), y, self.integer(region, 2))
        if region.is_loop and choose(range(4)) == 0:  # The adjoint of a stencil.
            base, update = build("iadd", build.counter(region), self.integer(region.parent, 0)), old
            for term in x, y, x:
                update = build("add_at", update, term, build("iadd", base, choose([-2, -1, 0, 1, 12])))
        fresh = build("full", build.site(region), 0.5, build("iadd", choose(self.lengths), choose([0, 1])))
        return choose([update, update, update, update, self.any(VECTOR), fresh])

    def block(self, region):
        for _ in range(self.random.randint(1, 4)):
            first, second = (self.random.randrange(len(self.variables)) for _ in range(2))
            a, b = self.variables[first], self.variables[second]
            if region.depth < 3 and self.random.random() < 0.5 - 0.1 * region.depth:
                self.region(region)
            elif a.type == b.type and self.random.random() < 0.3:
                self.variables[first], self.variables[second] = b, a
            else:
                self.variables[first] = self.value(a, region)

    def region(self, parent):
        kind = self.random.choice(list(Kind))
        iterations = self.random.choice([*self.lengths, self.build("imin", self.integer(parent), 4)])
        region = parent.child(kind, self.test(parent) if kind is Kind.PROVIDED else iterations)
        slots = [Slot(region, node) for node in self.variables]
        self.variables = [slot.carry for slot in slots]
        self.block(region)
        if kind is Kind.ASCENDING and self.random.random() < 0.3:
            region.proceed = self.test(region)
        for slot, node in zip(slots, self.variables):
            slot.next = node
        self.variables = [slot.out for slot in slots]

    def function(self):
        self.block(TOP)
        self.region(TOP)
        *values, effect = self.variables
        kept = [values[0], *self.random.sample(values, 2)]
        return verify(Function("f", TYPES, self.build.pack([effect, self.build.pack(kept)])), PRIMITIVES)


def points(seed):
    source = np.random.default_rng(seed)
    for lengths in (3, 3), (4, 2), (1, 4), (0, 1):
        yield *(source.uniform(-1, 1, n) for n in lengths), *source.uniform(-1, 1, 2), int(source.integers(-1, 4))


def outcome(run, *arguments):
    try:
        return run(*arguments)
    except ValueError as error:
        return str(error)


def check(seed):
    function, written = Terms(seed).function(), {0: 0} if seed % 2 else {}
    passes = Passes(PRIMITIVES, defensive=seed % 3 == 2)
    source = lower(tidy(function, PRIMITIVES), list("xyabk"), written, {}, passes, {})
    kernel = Kernel(source, FAULTS)
    for point in points(seed):
        given = copy.deepcopy(point)
        expected, found = outcome(interpret, function, point, PRIMITIVES, FAULTS), outcome(kernel, given)
        if isinstance(expected, str) or isinstance(found, str):
            assert found == expected, source
            continue
        for leaf, meaning in zip(found, expected[1], strict=True):
            np.testing.assert_allclose(leaf, meaning, rtol=1e-10, atol=1e-12, err_msg=source)
        for index in 0, 1:
            if not (index in written and found[0] is given[index]):
                np.testing.assert_array_equal(given[index], point[index], err_msg=source)
        arrays = [id(leaf) for leaf in (*found, given[1]) if isinstance(leaf, np.ndarray)]
        assert len(set(arrays)) == len(arrays), source


@pytest.mark.sweep
def test_lowered_terms_mean_what_the_interpreter_says():
    for seed in range(round(300 * EFFORT)):
        check(seed)


@pytest.mark.compiled
def test_lowered_terms_through_numba():
    for seed in range(round(4 * EFFORT)):
        check(seed)
