"""Value and gradient of formulas from physics, finance and statistics, beside SymPy's `diff` with `cse`.

SymPy's result is printed as Python and compiled by satgrad with `optimize=False`, so both are counted and timed alike.
"""

import functools
import inspect
import linecache
import math
import re
import textwrap

import numpy as np
import sympy
from timing import best_times

import satgrad as sg
from satgrad.egraph.folding import folded
from satgrad.passes.inline import expand_definitions
from satgrad.terms.program import Function
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import REAL

# A formula is its arguments with typical values, and its body. The gradient is by every argument.
FORMULAS = {
    "lennard_jones": ("r=1.3, sigma=1.1, eps=0.7", "4 * eps * ((sigma / r) ** 12 - (sigma / r) ** 6)"),
    "morse": ("r=1.3, r0=1.1, a=1.7, depth=4.5", "depth * (1 - exp(-a * (r - r0))) ** 2"),
    "planck": ("nu=1.5, T=0.8", "2 * nu**3 / (exp(nu / T) - 1)"),
    "damped_wave": ("t=0.7, A=2.0, g=0.3, w=3.0, phi=0.4", "A * exp(-g * t) * cos(w * t + phi)"),
    "black_scholes": (
        "S=100.0, K=95.0, T=0.5, r=0.03, vol=0.2",
        """
        d1 = (log(S / K) + (r + vol**2 / 2) * T) / (vol * sqrt(T))
        d2 = d1 - vol * sqrt(T)
        return S * (1 + erf(d1 / sqrt(2))) / 2 - K * exp(-r * T) * (1 + erf(d2 / sqrt(2))) / 2
        """,
    ),
    "annuity": ("P=1000.0, r=0.05, n=30.0", "P * r / (1 - (1 + r) ** -n)"),
    "nelson_siegel": (
        "t=2.0, b0=0.04, b1=-0.02, b2=0.01, tau=1.5",
        """
        slope = (1 - exp(-t / tau)) / (t / tau)
        return b0 + b1 * slope + b2 * (slope - exp(-t / tau))
        """,
    ),
    "normal_density": ("x=0.3, mu=0.1, s=1.2", "exp(-((x - mu) ** 2) / (2 * s**2)) / (s * sqrt(2 * pi))"),
    "student_t": (
        "x=0.3, mu=0.1, s=1.2, nu=5.0",
        """
        scale = lgamma((nu + 1) / 2) - lgamma(nu / 2) - log(nu * pi) / 2 - log(s)
        return scale - (nu + 1) / 2 * log(1 + ((x - mu) / s) ** 2 / nu)
        """,
    ),
    "logistic_loss": ("x=0.7, y=1.0, w=0.4, b=-0.2", "log(1 + exp(-y * (w * x + b)))"),
}
OPTIONS = {"unoptimised": {"optimize": False}, **{tier: {"math": tier} for tier in ("exact", "rounding", "algebra")}}
NUMPY = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")}
NUMPY |= {"atan": np.arctan, "asin": np.arcsin, "erf": math.erf, "lgamma": math.lgamma}
SYMPY = {name: getattr(sympy, name.replace("lgamma", "loggamma")) for name in NUMPY}
CALLS_PER_TIMING = 1000
TOLERANCE = 1e-10


def define(parameters, body, names):
    body = re.sub(r"\bpi\b", "math.pi", textwrap.dedent(body).strip())
    text = f"def f({parameters}):\n{textwrap.indent(body if 'return' in body else f'return {body}', '    ')}\n"
    file, namespace = f"formula_{hash(text):x}.py", {"math": math} | names
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), namespace)
    return namespace["f"]


def by_sympy(parameters, body):
    """A function for the value and gradient as SymPy writes them, with constants evaluated."""
    f = define(parameters, body, SYMPY | {"math": sympy})
    symbols = sympy.symbols(list(inspect.signature(f).parameters), real=True)
    value = f(*symbols)
    steps, results = sympy.cse([value, *(value.diff(x) for x in symbols)], sympy.numbered_symbols("shared"))
    lines = [f"{name} = {step}" for name, step in steps] + [f"return {results[0]}, {tuple(results[1:])}"]
    return define(parameters, "\n".join(lines), NUMPY | {"loggamma": math.lgamma, "polygamma": polygamma})


polygamma = sg.load_rules().polygamma


def contenders(parameters, body):
    """Each way to the value and gradient, and the arguments. Those are NumPy's floats, which Python does not check."""
    f = define(parameters, body, NUMPY)
    args = tuple(map(np.float64, f.__defaults__))
    ours = {name: sg.value_and_grad(f, tuple(range(len(args))), **options) for name, options in OPTIONS.items()}
    return ours | {"SymPy": sg.jit(by_sympy(parameters, body), optimize=False)}, args


def operations(compiled, args):
    """How many operations on floats the results need. docs/performance.md states the method."""
    pipeline = compiled._specialised(*args)[0].pipeline
    primitives = pipeline.engine.primitives
    term = folded(pipeline.term, primitives, exact=False)  # So that an exponent such as 6 - 1 is seen as whole.
    # A function that Python has a name for is one operation. Any other counts as its definition.
    named = [name for name, primitive in primitives.items() if primitive.spellings]
    results = expand_definitions(Function(term.name, term.parameters, term.result.args[1]), primitives, named).result
    varying, count = set(), 0
    for node in live_nodes(results):
        if node.op == "parameter" or varying.intersection(node.args):
            varying.add(node)
            count += weight(node) if node.op in primitives and node.type is REAL else 0
    return count


def weight(node):
    """A whole power counts as the multiplications of repeated squaring, and a division if it is negative."""
    if node.op == "pow" and node.args[1].is_constant and (2 * (exponent := node.args[1].data)).is_integer():
        whole, has_root = int(abs(exponent)), not exponent.is_integer()
        products = max(whole.bit_length() + whole.bit_count() - 2, 0)
        return products + (exponent < 0) + has_root * (1 + (whole > 0))
    return 1


def repeated(compiled, args, options):
    """A compiled loop over copies of the arguments, since one call from Python takes far longer than a formula."""
    given = ", ".join(f"x[{k}, i]" for k in range(len(args)))
    stores = "".join(f"\n    out[{k + 1}, i] = slopes[{k}]" for k in range(len(args)))
    body = f"for i in range(x.shape[1]):\n    out[0, i], slopes = once({given}){stores}\nreturn out[:, 0].copy()"
    loop = sg.jit(define("x, out", body, {"once": compiled}), **options)
    points = np.outer(args, np.ones(CALLS_PER_TIMING))
    return functools.partial(loop, points, np.empty((len(args) + 1, CALLS_PER_TIMING)))


def run(keyword):
    passed, columns = True, OPTIONS | {"SymPy": OPTIONS["unoptimised"]}
    print(f"Operations; nanoseconds\n\n| Formula | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, formula in FORMULAS.items():
        if keyword in name:
            calls, args = contenders(*formula)
            counts = {column: operations(call, args) for column, call in calls.items()}
            loops = {column: repeated(call, args, columns[column]) for column, call in calls.items()}
            for column, loop in loops.items():
                np.testing.assert_allclose(loop(), loops["SymPy"](), rtol=TOLERANCE, err_msg=column)
            times = best_times(loops)
            cells = (f"{counts[column]}; {times[column] / CALLS_PER_TIMING * 1e9:.1f}" for column in columns)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            passed &= counts["algebra"] <= counts["SymPy"]
    return passed
