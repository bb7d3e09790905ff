"""Terms by themselves: printing, verifying, running, proving bounds, and extraction."""

import itertools
import random

import numpy as np
import pytest

import satgrad as sg
from satgrad.egraph.runs import Runs
from satgrad.passes.tidy import tidy
from satgrad.rules.dsl.ruleset import Engine, built_in_rules, simplifiers
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.operations import CORE
from satgrad.terms.printer import show
from satgrad.terms.program import TOP, Function, Kind, Place, Slot
from satgrad.terms.support.errors import Blank, Fault, InternalError
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import BOOL, INT, REAL, Buffer
from satgrad.terms.verify import verify

VECTOR = Buffer(REAL, 1)
PRIMITIVES = Engine(built_in_rules()).primitives


@pytest.fixture
def build():
    return Builder(PRIMITIVES)


def parameters(build, *types):
    return [build.parameter(Place(index), type) for index, type in enumerate(types)]


def run(function, *arguments, faults=()):
    return interpret(verify(function, PRIMITIVES), arguments, PRIMITIVES, faults)


def horner(build, kind=Kind.ASCENDING, stops_above=None):
    """The elements of a vector as decimal digits."""
    (x,) = parameters(build, VECTOR)
    loop = TOP.child(kind, build("dim", x, 0))
    total = Slot(loop, build.constant(0.0), "total")
    total.next = build("add", build("mul", total.carry, 10.0), build("load", x, build.counter(loop)))
    if stops_above:
        loop.proceed = build("le", total.next, stops_above)
    return Function("horner", (VECTOR,), total.out)


# ---- The printer


def test_printer_shows_a_loop(build):
    assert show(horner(build, stops_above=5.0)).splitlines() == [
        "function horner(f64[:]):",
        "  t1 = parameter 0: f64[:]",
        "  t2 = dim(t1, 0)",
        "  total_1 = for i ascending below t2 with total = 0.0:",
        "    t3 = mul(total, 10.0)",
        "    t4 = load(t1, i)",
        "    t5 = add(t3, t4)",
        "    t6 = le(t5, 5.0)",
        "    next t5 while t6",
        "  return total_1",
    ]


def test_text_depends_on_the_program_alone():
    texts = [show(horner(Builder(PRIMITIVES), *options)) for options in [(), (), (Kind.DESCENDING,)]]
    assert texts[0] == texts[1] != texts[2]


def test_printer_tells_apart_constants_that_python_calls_equal(build):
    assert len({show(Function("f", (), build.constant(x))) for x in (0, 0.0, -0.0, False)}) == 4


def test_printer_gives_each_callee_once_under_a_name_of_its_own(build):
    (x,) = parameters(build, REAL)
    first, second = (Function("g", (REAL,), build(op, x)) for op in ("sin", "cos"))
    for callee in first, second, first:
        x = build.node("call", (x,), REAL, callee)
    headers = [line for line in show(Function("f", (REAL,), x)).splitlines() if line.startswith("function")]
    assert len(headers) == len(set(headers)) == 3


# ---- The verifier


def slot_result(build, control, following=None, proceed=None, kind=Kind.ASCENDING):
    slot = Slot(TOP.child(kind, control), build.constant(0.0))
    slot.next, slot.region.proceed = following or slot.carry, proceed
    return slot.out


def foreign_counter(build, n):
    return build("real", build.counter(TOP.child(Kind.ASCENDING, n)))


ILL_FORMED = {
    "primitive of an int": lambda b, x, n, a: b("sin", n),
    "primitive with too many operands": lambda b, x, n, a: b("sin", x, x),
    "integer sum of a real": lambda b, x, n, a: b("iadd", n, x),
    "comparison of unlike types": lambda b, x, n, a: b("lt", n, x),
    "choice between unlike types": lambda b, x, n, a: b("select", b("lt", x, 1.0), x, n),
    "choice by an int": lambda b, x, n, a: b("select", n, x, 1.0),
    "real index": lambda b, x, n, a: b("load", a, x),
    "too many indices": lambda b, x, n, a: b("load", a, n, n),
    "int stored among reals": lambda b, x, n, a: b("store", a, n, n),
    "store into a number": lambda b, x, n, a: b("store", n, n),
    "length of a number": lambda b, x, n, a: b("dim", n, 0),
    "axis that does not exist": lambda b, x, n, a: b("dim", a, 1),
    "load from a number": lambda b, x, n, a: b.node("load", (n,), REAL),
    "no operands": lambda b, x, n, a: b.node("iadd", (), INT),
    "allocation without a site": lambda b, x, n, a: b("full", n, 0.0, n),
    "check without an effect": lambda b, x, n, a: b("require", n, b("lt", x, 1.0), 0),
    "wrong result type": lambda b, x, n, a: b.node("lt", (x, x), REAL),
    "wrong parameter type": lambda b, x, n, a: b.parameter(Place(0), BOOL),
    "parameter that does not exist": lambda b, x, n, a: b.parameter(Place(3), REAL),
    "field of a number": lambda b, x, n, a: b.node("field", (x,), REAL, 0),
    "field that does not exist": lambda b, x, n, a: b.node("field", (b.pack([x]),), REAL, 1),
    "unknown operation": lambda b, x, n, a: b.node("frobnicate", (x,), REAL),
    "call with a wrong argument": lambda b, x, n, a: b.node("call", (n,), REAL, Function("g", (REAL,), x)),
    "call with a wrong result": lambda b, x, n, a: b.node("call", (x,), INT, Function("g", (REAL,), x)),
    "result inside a loop": lambda b, x, n, a: foreign_counter(b, n),
    "slot that changes type": lambda b, x, n, a: slot_result(b, n, following=n),
    "slot fed from another loop": lambda b, x, n, a: slot_result(b, n, following=foreign_counter(b, n)),
    "loop over a real": lambda b, x, n, a: slot_result(b, x),
    "branch on an int": lambda b, x, n, a: slot_result(b, n, kind=Kind.PROVIDED),
    "exit on an int": lambda b, x, n, a: slot_result(b, n, proceed=n),
}


@pytest.mark.parametrize("fault", ILL_FORMED)
def test_verifier_rejects(build, fault):
    types = REAL, INT, VECTOR
    function = Function("f", types, ILL_FORMED[fault](build, *parameters(build, *types)))
    with pytest.raises(InternalError):
        verify(function, PRIMITIVES)


# ---- The interpreter


def test_loops_run_in_their_direction_and_stop_after_the_iteration(build):
    digits = np.array([1.0, 2.0, 3.0])
    assert run(horner(build), digits) == 123
    assert run(horner(build, Kind.DESCENDING), digits) == 321
    assert run(horner(build, stops_above=5.0), digits) == 12
    assert run(horner(build), np.zeros(0)) == 0


@pytest.mark.parametrize(("iterations", "expected"), [(-1, (1, 2)), (0, (1, 2)), (1, (2, 1)), (2, (1, 2))])
def test_slots_move_all_at_once(build, iterations, expected):
    loop = TOP.child(Kind.ASCENDING, *parameters(build, INT))
    a, b = Slot(loop, build.constant(1)), Slot(loop, build.constant(2))
    a.next, b.next = b.carry, a.carry
    assert run(Function("f", (INT,), build.pack([a.out, b.out])), iterations) == expected


@pytest.mark.parametrize(
    ("index", "element", "after"), [(1, 2, [1, 7]), (2, 0, [1, 2]), (-1, 0, [1, 2])], ids=["inside", "above", "below"]
)
def test_accesses_are_total_and_change_no_operand(build, index, element, after):
    a, i = parameters(build, VECTOR, INT)
    given = np.array([1.0, 2.0])
    result = build.pack([build("add_at", a, 5.0, i), build("load", a, i)])
    written, read = run(Function("f", (VECTOR, INT), result), given, index)
    assert (written.tolist(), read, given.tolist()) == (after, element, [1, 2])


def test_the_first_failed_check_raises(build):
    (n,) = parameters(build, INT)
    effect = build("require", build.constant(None), build("lt", n, 10), 0, n)
    function = Function("f", (INT,), build("require", effect, build("lt", n, 5), 1))
    faults = [Fault(IndexError, (("index ", Blank(int)),), None), Fault(ValueError, (), None)]
    assert run(function, 4, faults=faults) is None
    with pytest.raises(ValueError):
        run(function, 7, faults=faults)
    with pytest.raises(IndexError, match="index 12"):
        run(function, 12, faults=faults)


# ---- Bounds

INDEX_OPERATIONS = ["iadd", "iadd", "isub", "isub", "imul", "idiv", "imod", "imin", "imax", "stretch", "wrap"]


def random_indices(build, source):
    """Two nested loops, whose limits are random too, and terms over their counters."""
    a, k = parameters(build, VECTOR, INT)
    terms = [build("dim", a, 0), k, *map(build.constant, (0, 1, -1, 2))]

    def grow(count):
        for _ in range(count):
            x, y, z = (source.choice(terms) for _ in range(3))
            choices = [build("select", build("lt", x, z), y, z), build("integer", build("lt", x, y))]
            terms.append(source.choice([*choices, *(build(op, x, y) for op in INDEX_OPERATIONS)]))

    loops = [TOP]
    for _ in range(2):
        grow(2)
        loops.append(loops[-1].child(Kind.ASCENDING, source.choice([terms[0], *terms[-3:]])))
        terms += [build.counter(loops[-1])] * 3
    grow(8)
    return terms, loops[1:]


def valuations(terms, outer, inner, build):
    """The terms' values in every iteration, for small arguments."""

    def value(node, known):
        if node not in known:
            args = (value(arg, known) for arg in node.args)
            known[node] = node.data if node.is_constant else CORE[node.op].evaluate(*args)
        return known[node]

    for length, k in itertools.product(range(5), range(-3, 5)):
        given = {terms[0]: length, terms[1]: k}
        for i in range(value(outer.control, dict(given))):
            for j in range(value(inner.control, given | {build.counter(outer): i})):
                known = given | {build.counter(outer): i, build.counter(inner): j}
                yield [value(term, known) for term in terms]


def test_whatever_the_prover_says_is_true():
    proofs = 0
    for seed in range(120):
        build, prover = Builder(PRIMITIVES), Prover()
        terms, loops = random_indices(build, random.Random(seed))
        terms = list(dict.fromkeys(terms))
        values = np.array(list(valuations(terms, *loops, build))).reshape(-1, len(terms))
        for (i, a), (j, b), gap in itertools.product(enumerate(terms), enumerate(terms), (0, 1)):
            if i != j and len(values) and prover.at_most(a, b, gap):
                proofs += 1
                assert (values[:, i] + gap <= values[:, j]).all(), (seed, a, b, gap)
    assert proofs > 3000


def test_tidying_keeps_the_value_of_tests_on_indices():
    for seed in range(60):
        build, source = Builder(PRIMITIVES), random.Random(seed)
        terms, (outer, inner) = random_indices(build, source)
        first = Slot(outer, build.constant(0))
        digest = Slot(inner, first.carry)
        first.next = digest.out
        for op in ("lt", "le", "eq", "ne", "in_range") * 3:
            test = build("integer", build(op, source.choice(terms), source.choice(terms)))
            digest.next = build("ixor", build("imul", digest.next, 3), build("iadd", test, source.choice(terms)))
        function = Function("f", (VECTOR, INT), first.out)
        tidied = tidy(function, PRIMITIVES)
        for arguments in itertools.product(map(np.zeros, (0, 1, 3)), (-2, 0, 3)):
            assert run(tidied, *arguments) == run(function, *arguments), seed


def test_prover_follows_a_triangular_nest(build):
    n = build("dim", *parameters(build, VECTOR), 0)
    outer = TOP.child(Kind.ASCENDING, n)
    i = build.counter(outer)
    j = build.counter(outer.child(Kind.ASCENDING, i))
    mirrored, prover = build("isub", build("isub", i, j), 1), Prover()
    assert prover.nonnegative(mirrored) and prover.at_most(mirrored, n, 2)
    assert not prover.at_most(mirrored, n, 3)


# ---- Extraction

COSTS = """
primitive dear(x) = numpy.sin(x)
    cost 100
primitive fair(x) = numpy.sin(x)
    cost 30
primitive merge(a, b) = numpy.add(a, b)
    cost 40
primitive other(a, b) = numpy.add(a, b)
    cost 1
rule through_dear [exact]: fair(x) => other(dear(x), x)
rule split_join [exact]: merge(a, b) => other(dear(a), b)
"""


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "costs.rules"
    path.write_text(COSTS)
    return Engine(sg.load_rules(path))


def extracted(engine, types, result):
    function = Runs(engine).rewrite(Function("f", types, result), "optimise", simplifiers("exact"))
    return {node.op: node for node in live_nodes(function.result)}


def test_extraction_counts_shared_work_once(priced):
    build = Builder(priced.primitives)
    (x,) = parameters(build, REAL)
    assert "dear" not in extracted(priced, (REAL,), build("fair", x))
    assert "fair" not in extracted(priced, (REAL,), build.pack([build("fair", x), build("dear", x)]))


def test_extraction_weighs_loop_depth(priced):
    build = Builder(priced.primitives)
    x, y, n = parameters(build, REAL, REAL, INT)
    assert "dear" not in extracted(priced, (REAL, REAL, INT), build("merge", x, y))
    total = Slot(TOP.child(Kind.ASCENDING, n), y)
    total.next = build("merge", x, total.carry)
    found = extracted(priced, (REAL, REAL, INT), total.out)
    assert "merge" not in found and found["dear"].scope is TOP


def test_extraction_survives_sharing_that_is_exponential_as_a_tree(build):
    (x,) = parameters(build, REAL)
    for _ in range(1200):
        x = build("add", build("sin", x), x)
    function = Runs(Engine(built_in_rules())).rewrite(Function("f", (REAL,), x), "optimise", simplifiers("exact"))
    assert len(live_nodes(function.result)) == 2401
