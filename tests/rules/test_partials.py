"""Every primitive's first and second partials, through the whole pipeline, against mpmath over all the doubles."""

import functools
import itertools
import math
import operator

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from support.oracles import program

import satgrad as sg
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.formulas import Applied
from satgrad.terms.hosts import BY_DIFFERENCES

RULES = sg.load_rules()
ENGINE = Engine(RULES)
BY_CONVENTION = {"stop_gradient", "single", "nextafter"}  # Their slopes are not those of their values.
BY_CONVENTION |= {name for name in ENGINE.primitives if name.endswith("_single")}  # These have float32's range.


def variables(name):
    """The operands that a primitive has a partial by, other than zero."""
    positions = range(len(ENGINE.primitives[name].parameters))
    return [k for k in positions if ENGINE.partial_name(name, k) in RULES.names and not ENGINE.is_flat(name, k)]


NAMES = [name for name in ENGINE.primitives if variables(name) and name not in BY_CONVENTION]


def log_gamma(x):
    return mp.loggamma(x).real


def erfc(x):
    return mp.erfc(x) if abs(x) < 1e3 else erfcx(x) * mp.exp(-x * x) if x > 0 else mp.mpf(2)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e3 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)


def erfcx_ratio(n, x):
    with mp.extraprec(int(2 * n * max(mp.mag(x), 0))):
        y = [erfcx(x), 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi)]
        for k in range(1, int(n)):
            y.append(2 * x * y[k] + 2 * k * y[k - 1])
        return y[-1] / y[-2]


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def erfcinv(x):
    if x > 1:
        return -erfcinv(2 - x)
    root = mp.sqrt(-mp.log(x))
    while abs(step := mp.log(erfc(root) / x) * erfcx(root) * mp.sqrt(mp.pi) / 2) > 1000 * mp.eps:
        root += step
    return root + step


def smaller_gamma_tail(s, x):
    """The lower one, up to a constant."""
    return mp.gammainc(s, 0, x, regularized=True) if x < 10 else -mp.gammainc(s, x, regularized=True)


def logaddexp(a, b, unit=1):
    return max(a, b) + mp.log1p(mp.exp(-abs(a - b) * unit)) / unit


# A primitive that is not here has its name in `operator` or mpmath, or else is read from its definition.
REFERENCES = {
    **{"div": operator.truediv, "pow": mp.power, "select": lambda c, a, b: a if c else b, "negate": operator.not_},
    **{"both": operator.and_, "either": operator.or_, "fmod": lambda a, b: mp.sign(a) * (abs(a) % abs(b))},
    **{"mod": lambda a, b: a - b * mp.floor(a / b), "remainder": lambda a, b: a - b * mp.nint(a / b)},
    **{"copysign": lambda x, s: abs(x) * mp.sign(s), "ldexp": lambda x, n: x * 2**n, "exp2": lambda x: 2**x},
    **{"log2": lambda x: mp.log(x, 2), "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)), "sinc": mp.sincpi},
    **{"logaddexp": logaddexp, "logaddexp2": lambda a, b: logaddexp(a, b, mp.ln2)},
    **{"direction": lambda x, y: x / mp.hypot(x, y), "lorentzian": lambda x: 1 / (1 + x * x)},
    **{"erf": lambda x: mp.erf(x) if abs(x) < 1e3 else mp.sign(x), "erfc": erfc, "erfcx": erfcx, "ndtr": ndtr},
    **{
        "erfcinv": erfcinv,
        "ndtri": lambda x: -mp.sqrt(2) * erfcinv(2 * x),
    },
    "log_ndtr": lambda x: mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x)),
    "inverse_mills": lambda x: mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2)),
    "erfcx_ratio": erfcx_ratio,
    "sinc_derivative": lambda n, x: ((1j * mp.pi) ** n * mp.hyp1f1(n + 1, n + 2, 1j * mp.pi * x)).real / (n + 1),
    **{"lgamma": log_gamma, "gammaln": log_gamma, "binom": mp.binomial},
    "betaln": lambda a, b: log_gamma(a) + log_gamma(b) - log_gamma(a + b),
    "polygamma_gap": lambda n, x, h: mp.psi(n, x + h) - mp.psi(n, x) if h > 1e-30 * x else h * mp.psi(n + 1, x),
    **{"logit": lambda x: mp.log(x / (1 - x)), "rel_entr": lambda x, y: x * mp.log(x / y), "kummer": mp.hyp1f1},
    "j1_slope": lambda x: mp.besselj(1, x, derivative=1),
    "i1_slope": lambda x: (mp.besseli(0, x) + mp.besseli(2, x)) / 2,
    **{"kl_div": lambda x, y: x * mp.log(x / y) - x + y, "exp1": mp.e1},
    "gammainc": lambda s, x: mp.gammainc(s, 0, x, regularized=True),
    "gammaincc": lambda s, x: mp.gammainc(s, x, regularized=True),
    "gammaincinv": lambda s, x: root_of("gammainc", s, x, scipy.special.gammaincinv(float(s), float(x))),
    "gammainccinv": lambda s, x: root_of("gammaincc", s, x, scipy.special.gammainccinv(float(s), float(x))),
    "gamma_density": lambda s, x: x ** (s - 1) * mp.exp(-x) / mp.gamma(s),
    "gammainc_by_shape": lambda n, s, x: mp.diff(lambda s: smaller_gamma_tail(s, x), s, int(n)),
    "gamma_density_by_shape": lambda n, s, x: mp.diff(lambda s: REFERENCES["gamma_density"](s, x), s, int(n)),
    "betainc": lambda s, v, x: mp.betainc(s, v, 0, x, regularized=True),
    "betaincc": lambda s, v, x: (
        mp.betainc(v, s, 0, 1 - x, regularized=True) if x > 1e-50 else -mp.betainc(s, v, 0, x, regularized=True)
    ),  # Up to a constant.
    "beta_density": lambda s, v, x: x ** (s - 1) * (1 - x) ** (v - 1) / mp.beta(s, v),
    "poch": mp.rf,
    "lambertw_real": lambda x, k: mp.lambertw(x, int(k)).real,
    "lambertw_imag": lambda x, k: mp.lambertw(x, int(k)).imag,
    "stdtr": lambda s, x: mp.sign(x) * mp.betainc(0.5, s / 2, 0, x * x / (s + x * x), regularized=True) / 2 + 0.5,
    **{"jv": mp.besselj, "iv": mp.besseli, "kv": mp.besselk, "yv": mp.bessely},
    **{"ive": lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)), "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x)},
    **{f"i{v}": lambda x, v=v: mp.besseli(v, x) for v in (0, 1)},
    **{f"i{v}e": lambda x, v=v: mp.besseli(v, x) * mp.exp(-abs(x)) for v in (0, 1)},
    **{f"k{v}": lambda x, v=v: mp.besselk(v, x) for v in (0, 1)},
}


REFERENCES = {name: functools.partial(f, mp) for name, f in BY_DIFFERENCES.items()} | REFERENCES


def root_of(name, s, tail, start):
    return start * mp.findroot(lambda u: REFERENCES[name](s, start * u) / tail - 1, (1, 1 + 1e-13))


def reference(name, *args):
    known = REFERENCES.get(name) or getattr(operator, name, None) or getattr(mp, name, None)
    if known:
        return known(*args)
    primitive = ENGINE.primitives[name]

    def value(formula):
        if not isinstance(formula, Applied):
            return args[primitive.parameters.index(formula)] if isinstance(formula, str) else mp.mpf(formula)
        if formula.op == "select":
            return value(formula.args[1 if value(formula.args[0]) else 2])
        return reference(formula.op, *map(value, formula.args))

    return value(primitive.definition)


SIZES = [5e-324, 1e-310, 1e-300, 1e-200, 1e-160, 1e-100, 1e-20, 1e-8, 1e-3, 0.3, 1 - 1e-12, 1 + 1e-12, 1.7, 7.3]
SIZES += [
    20.1,
    27.1,
    38.2,
    45.3,
    170.3,
    360.7,
    700.3,
    740.2,
    10000.3,
    1e8 + 0.3,
    1e20,
    1e100,
    1e160,
    1e200,
    1e300,
    1e308,
]
LINE = [*SIZES, *(-x for x in SIZES)]
# The values of an operand that is an order or a parameter.
ORDERS = {"n": [1.0, 2.0, 3.0], "v": [0.0, 2.0, 2.5], "s": [0.4, 1.0, 2.0, 7.5]}
RANGES = {
    # Beyond these, SciPy's own values lose their digits.
    **dict.fromkeys(("j0", "j1", "j1_slope", "jv"), lambda x: 1e-301 < abs(x) < 1e3),
    **dict.fromkeys(("k0", "k1", "kv"), lambda x: 1e-21 < x < 700 and not 10 < x < 100),  # In between, mpmath is slow.
    **dict.fromkeys(("kve", "yv"), lambda x: 1e-9 < x < 700 and not 10 < x < 100),
    **dict.fromkeys(("beta", "binom", "poch"), lambda x: 0.1 < x < 100),
    **dict.fromkeys(("betaln", "polygamma_gap"), lambda x: x > 0),
    **dict.fromkeys(("gamma", "lgamma", "gammaln", "digamma", "polygamma"), lambda x: x > -1e3),  # mpmath counts up.
    **dict.fromkeys(("gammainc", "gammaincc", "gamma_density"), lambda x: 1e-21 < x < 50),
    **dict.fromkeys(("gammainc_by_shape", "gamma_density_by_shape"), lambda x: 1e-9 < x < 100),
    **dict.fromkeys(("betainc", "betaincc", "beta_density"), lambda x: 1e-101 < x < 1 or x == 0),
    "stdtr": lambda x: 1e-21 < abs(x) < 1e21,
    "erfcx_ratio": lambda x: x > -28,  # Where erfcx is finite.
}


def points(name):
    if name == "kummer":
        return [(a, b, x) for (a, b), x in zip(itertools.cycle([(2.0, 3.0), (1.5, 2.0), (3.5, 4.0)]), LINE)]
    if name == "power_over_exp":
        return list(itertools.product((1e-20, 1e-5, 0.3, 40.0), (-0.6, 1.0, 7.5), (2.0,), (-0.5,)))
    if name in ("betainc", "betaincc", "beta_density"):
        small = 1.0 if name == "beta_density" else 1.3  # At 1, a second partial of the others passes through zero.
        return list(itertools.product((0.4, 2.0, 70.0), (small, 45.5), (1e-100, 1e-3, 0.3, 1 - 1e-12)))
    if name.endswith("by_shapes"):
        return list(itertools.product((1.0,), (0.0, 1.0), (0.4, 7.5), (2.0,), (1e-3, 0.3, 0.9)))
    if name.startswith("student"):
        return list(itertools.product((1.0, 2.0), (0.4, 7.5), (-30.0, 1e-3, 0.7)))
    if name == "bessel_partial":
        return list(itertools.product(map(float, range(6)), (0.0,), (1.0,), (-1.3, 2.5), (0.3, 7.3)))
    if name.startswith("lambertw"):
        return [(x, k) for x in LINE for k in (0.0, -1.0, 2.0) if abs(x) > 1e-301]
    if name in ("gammaincinv", "gammainccinv"):
        return list(itertools.product((0.4, 7.5), (1e-20, 0.3, 0.999)))
    parameters, random = ENGINE.primitives[name].parameters, np.random.default_rng(0)
    free = sum(parameter not in ORDERS for parameter in parameters)
    line = list(filter(RANGES.get(name, math.isfinite), LINE))
    chosen = [(x,) for x in line]
    if free > 1:
        normal = [x for x in line if abs(x) > 1e-311]  # A quotient of the very smallest has few digits.
        anywhere = random.choice(normal, (80, free)) * random.uniform(0.9, 1, (80, free))
        ratio = 0.8 if name == "binom" else 0.6  # At (7.3, 4.38), its mixed partial passes through zero.
        chosen = [*anywhere.tolist(), *([x, ratio * x] for x in normal)]
    chosen = [sorted(point, reverse=True) for point in chosen] if name == "binom" else chosen
    return [
        tuple(float(random.choice(ORDERS[p])) if p in ORDERS else next(rest) for p in parameters)
        for rest in map(iter, chosen)
    ]


@functools.cache
def derivatives(name):
    """A function that gives the value, and a dict of partials by the operands that they are taken by."""
    parameters, by = ENGINE.primitives[name].parameters, variables(name)
    listed = ", ".join(f"x{k}" for k in range(len(parameters)))
    # A primitive with no name in Python is already a derivative.
    pairs = list(itertools.combinations_with_replacement(by, 2)) if ENGINE.primitives[name].spellings else []
    texts = [f"sg.grad(p, {k})({listed})" for k in by]
    texts += [f"sg.grad(sg.grad(p, {j}), {k})({listed})" for j, k in pairs]
    units = (", ".join("1.0" if j == k else "None" for j in range(len(parameters))) for k in by)
    texts += [f"sg.jvp(p, ({listed},), ({unit},))[1]" for unit in units]
    compiled = sg.jit(program(listed, f"p({listed}), {', '.join(texts)}", p=getattr(RULES, name)))

    def at(*point):
        value, *slopes = compiled(*point)
        np.testing.assert_allclose(slopes[-len(by) :], slopes[: len(by)], rtol=1e-15, err_msg=f"modes at {point}")
        return value, dict(zip([*((k,) for k in by), *pairs], slopes))

    return at


def exact_partial(name, point, by, value, expected):
    """By central differences, with as many digits as it takes to check a result of the expected size."""
    sizes = [mp.mpf(abs(x) or 1) for x in point]
    # A remainder jumps at each multiple of its divisor.
    fineness = min(sizes) / max(sizes) if name in ("mod", "fmod", "remainder") else 1
    steps = [mp.mpf(2) ** -48 * min(1, size, abs(size - 1) or 1) * fineness for size in sizes]
    least = max(abs(expected), 5e-324) if math.isfinite(expected) else 1e308
    lost = max(abs(value), 1e-300 if value else 5e-324) / (least * mp.fprod(steps[k] for k in by))
    with mp.workprec(80 + max(mp.mag(lost), 0) + max(0, *(mp.mag(x / steps[k]) for x in sizes for k in by))):
        total = 0
        for sides in itertools.product((1, -1), repeat=len(by)):
            moved = [mp.mpf(x) + sum(s * steps[k] for s, j in zip(sides, by) if j == k) for k, x in enumerate(point)]
            total += math.prod(sides) * reference(name, *moved)
        return float(mp.re(total / mp.fprod(2 * steps[k] for k in by)))


@pytest.mark.sweep
@pytest.mark.parametrize("name", NAMES)
def test_partials_over_the_whole_range(name):
    at, faults, checked = derivatives(name), [], 0
    for point in points(name):
        value, slopes = at(*point)
        if not math.isfinite(value):
            continue
        for by, slope in slopes.items():
            if len(by) == 2 and max(abs(slopes[k,]) for k in by) > 1e155:  # The second overflows, or nearly.
                continue
            if name in ("jv", "iv", "ive") and point[1] < 0 and 0 in by:  # Only whole orders give real numbers there.
                assert math.isnan(slope)
                continue
            exact = exact_partial(name, point, by, value, slope)
            checked += 1
            if (math.isfinite(exact) or len(by) == 1) and slope != pytest.approx(exact, rel=1e-12, abs=1e-321):
                faults.append(f"{name}{point} by {by}: {slope}, not {exact}")
    assert checked > 10
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", [name for name in NAMES if ENGINE.primitives[name].spellings])
@pytest.mark.sweep
def test_partials_at_zero_and_infinity_are_their_limits(name):
    at, count = derivatives(name), len(ENGINE.primitives[name].parameters)
    ends = {math.inf: [1e300], -math.inf: [-1e300], 0.0: [1e-300, -1e-300]}
    faults = []
    for place, (end, nearby), other in itertools.product(variables(name), ends.items(), (0.7, 2.0, -1.5)):
        (value, slopes), *beside = (at(*(x if k == place else other for k in range(count))) for x in (end, *nearby))
        if not all(map(RANGES.get(name, math.isfinite), [other] * (count - 1))):
            continue
        sides = [partials for there, partials in beside if math.isfinite(there)]
        is_pole = end == 0 and math.isinf(value)
        for by in slopes if sides and not math.isnan(value) and not is_pole else ():
            limit = sides[0][by]
            is_continuous = all(sides[0][k] == pytest.approx(sides[-1][k], 1e-12, 1e-40) for k in (by, by[:1]))
            if is_continuous and abs(limit) < 100 and slopes[by] != pytest.approx(limit, 1e-12, 1e-40):
                faults.append(f"{end} in place {place} beside {other}, by {by}: {slopes[by]}, not {limit}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("n", [-12, -3, -2, -1, -0.5, 0.01, 0.5, 1.5, 2, 3, 12])
def test_constant_powers_keep_their_range_when_rewritten(n):
    at = sg.jit(program("x", "sg.grad(power)(x), sg.grad(sg.grad(power))(x)", power=program("x", f"np.power(x, {n})")))
    for order, scale in ((1, n), (2, n * (n - 1))):
        for size in (-305, -250, -160, -3, 160, 250, 305):  # Of the result.
            x = float(mp.power(10, size / ((n - order) or mp.inf)))
            if 0 < x < math.inf and abs(n * math.log10(x)) < 308:
                assert at(x)[order - 1] == pytest.approx(float(scale * mp.power(x, mp.mpf(n) - order)), 1e-12, 0)
