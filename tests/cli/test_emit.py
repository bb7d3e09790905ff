"""What a module from `--emit python` carries, and calls of it from Numba's code."""

import ast
import math
import os
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest

import satgrad as sg
from satgrad.cli import main
from satgrad.cli.emit.support import Support
from satgrad.lowering.module import SUPPORT

MODEL = """
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

import satgrad as sg

WEIGHTS = np.array([2.0, 0.5, 3.0])
SEEN = np.zeros(1)


class Unstable(ValueError):
    pass


class Polar(NamedTuple):
    radius: float
    angle: float


@dataclass
class Box:
    side: float


BOX = Box(2.0)


def cubic(x, y):
    return 3 * x * x * x - x * y + 1


def smooth(x, y):
    if y > 9:
        raise Unstable(f"{y:.1f} is too large")
    return np.sqrt(x) ** 2 + y * abs(y)


def garch(p, returns):
    h, total = 1.0, 0.0
    for r in returns:
        total += np.log(h) + r * r / h
        h = p[0] + p[1] * r * r + p[2] * h
    return 0.5 * total


def waves(x):
    return np.sum(np.sin(x) * np.exp(x) + np.sqrt(x) ** 2 + x**1.7)


def log_det(a):
    return np.log(np.diag(np.linalg.cholesky(a))).sum()


def spectrum(a):
    return np.linalg.eigvalsh(a)[0]


def by_order(x):
    return scipy.special.kv(x, 2.0) + scipy.special.betainc(x, 1.0, 0.25)


def bessel(x):
    return scipy.special.i0(x) + scipy.special.digamma(x) + scipy.special.lambertw(x).real + by_order(x)


def polynomial(x, n):
    return 1.0 if n == 0 else x * polynomial(x, n - 1) + 1


def call(x):
    return np.exp(x).sum() * polynomial(x[0], len(x))


def even(x, n):
    return x if n == 0 else 2 * odd(x, n - 1) + odd(x, 0)


def odd(x, n):
    return x * x if n == 0 else x * even(x, n - 1) + odd(x, n // 4)


def descend(x):
    return 2 * sg.grad(lambda y: np.sqrt(y) ** 2)(x) + x


def options(x, n=3, how="power", limit=None, *, scale=2.0, flip=False):
    total = scale
    for _ in range(n):
        total *= x
    return (-total if flip else total) if how == "power" and limit is None else 0.0


def seeded(x, /, n=2):
    return x**n


def area(p: Polar):
    return p.radius**2 * p.angle / 2 * WEIGHTS[0] * BOX.side


def shift(x, by):
    x[0] += by[0]
    return x[1:]


def maybe(x, np):
    return (x, np) if x > 0 else None


def gather(x, where, n):
    return x[where].sum() * n


def keyed(x):
    return {"twice": 2 * x}


def boxed(box: Box):
    return 2 * box.side


def listed(x):
    return [x, x]


def counting(x):
    SEEN[0] += x
    return SEEN[0]
"""
MODULES = {
    "cubic": "--wrt x",
    "smooth": "--wrt x,y",
    "garch": "--wrt p --types f64[:],f64[:]",
    "waves": "--wrt x --types f64[:] --vector-math",
    "log_det": "--wrt a --types f64[:,:]",
    "spectrum": "--types f64[:,:]",
    "bessel": "--wrt x",
    "polynomial": "--wrt x --types f64,i64",
    "call": "--types f64[:] --vector-math",
    "even": "--types f64,i64",
    "descend": "",
    "options": "--wrt x",
    "seeded": "--mode jvp",
    "area": "--wrt p",
    "shift": "--types f64[:],f64[:]",
    "maybe": "",
    "gather": "--types f32[:],i8[:],u8",
    "keyed": "",
    "boxed": "",
    "listed": "",
    "counting": "",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "emit_model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)


def emit(name):
    assert main(shlex.split(f"emit_model.py:{name} {MODULES[name]} --emit python -o {name}_module.py")) == 0
    return Path(f"{name}_module.py").read_text()


def public(name):
    emit(name)
    module = runpy.run_path(f"{name}_module.py")
    return module[module["__all__"][0]]


# ---- What is carried


def unreferenced(source, roots):
    """The globals that cannot be reached from some names. An overload is reached with its function."""
    uses = {}
    for tree in ast.parse(source).body:
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        if isinstance(tree, ast.Import | ast.ImportFrom):
            bound = [alias.asname or alias.name for alias in tree.names]
        elif isinstance(tree, ast.FunctionDef | ast.ClassDef):
            bound = [tree.name]
            for decorator in tree.decorator_list:
                if ast.unparse(decorator).startswith("overload("):
                    uses[decorator.args[0].id].add(tree.name)
        else:
            bound = [name.id for name in names if isinstance(name.ctx, ast.Store)]
        uses |= {each: {name.id for name in names if isinstance(name.ctx, ast.Load)} for each in bound}
    for name in (reached := [*roots, "annotations", "__all__"]):
        reached += uses.pop(name, ())
    return sorted(uses)


@pytest.mark.parametrize("name", ["smooth", "waves", "log_det", "area", "descend", "shift", "boxed"])
def test_a_module_defines_nothing_that_it_does_not_use(name):
    source = emit(name)
    assert unreferenced(source, runpy.run_path(f"{name}_module.py")["__all__"]) == []
    assert ("fortran" in source) == (name == "log_det")
    assert ("class Comparison" in source) == (name in ("smooth", "waves", "log_det"))
    assert "import satgrad" not in source and "from satgrad" not in source


def test_each_helper_brings_only_what_it_uses():
    assert unreferenced("import os\nA, B = 1, 2\ndef f(): return A\ndef g(): return g()", ["f"]) == ["B", "g", "os"]
    portable = {module: names for module, names in SUPPORT.items() if not module.endswith(("callbacks", "chunks"))}
    imports = "\n".join(f"from {module} import {', '.join(names)}" for module, names in portable.items())
    everything = [name for names in portable.values() for name in names]
    for name in everything:
        support = Support(imports, [name])
        source = "\n".join([support.imports, *(statement.text for statement in support.definitions)])
        assert unreferenced(source, [name]) == [], name
    carried = "from satgrad.cli.emit.carried_calls import check_ties"
    Support(f"{imports}\n{carried}", [*everything, "check_ties"]).check_names()


def test_a_polynomial_is_a_screenful(monkeypatch):
    gradient = emit("cubic")  # It calls `select`, which is jitable.
    assert len(gradient.splitlines()) <= 90 and "llvmlite" not in gradient
    monkeypatch.setitem(MODULES, "cubic", "")
    source = emit("cubic")
    assert len(source.splitlines()) <= 60
    assert not any(word in source for word in ("llvmlite", "Jitable", "FAULTS", "as_array", "objmode"))


def test_the_table_of_faults_has_only_the_checks_that_remain():
    Path("emit_model.py").write_text("def garch(p, returns):\n    return sum(p[i] for i in range(len(p))) * returns[5]")
    f = public("garch")
    assert Path("garch_module.py").read_text().count("lambda n: IndexError") == 1
    with pytest.raises(IndexError, match="index 5"):
        f([1.0], [1.0])


def test_users_names_may_be_those_of_helpers():
    f, x = public("call"), np.array([0.5, 1.0])
    assert f.__name__ == "call_" and "def polynomial(code" in Path("call_module.py").read_text()
    assert f(x) == pytest.approx((math.exp(0.5) + math.e) * 1.75)


@pytest.mark.parametrize("flag", ["", "--vector-math"])
def test_a_kernel_and_its_probe_call_the_same_variants(monkeypatch, flag):
    monkeypatch.setitem(MODULES, "waves", f"--wrt x --types f64[:] {flag}")
    functions = {tree.name: tree for tree in ast.parse(emit("waves")).body if isinstance(tree, ast.FunctionDef)}
    for name in ("kernel", "probe_kernel"):
        called = {ast.unparse(node.func) for node in ast.walk(functions[name]) if isinstance(node, ast.Call)}
        vector, plain = {"vector_sin", "vector_exp", "vector_power"}, {"np.sin", "np.exp", "library_power"}
        assert called & (vector | plain) == (vector if flag else plain)


# ---- Calls from Numba

HEADER = """
import sys, warnings
sys.modules.update(dict.fromkeys(["satgrad", "egglog", "sympy", "platformdirs"]))  # Importing these now fails.
from typing import NamedTuple
import numba, numpy as np
from numpy.testing import assert_allclose as close
warnings.simplefilter("error", numba.NumbaWarning)
CACHED = []

def cached(function, **options):
    CACHED.append(numba.njit(cache=True, **options)(function))
    return CACHED[-1]

def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""
FOOTER = """
for function in CACHED:
    hits, misses = (sum(x.values()) for x in (function.stats.cache_hits, function.stats.cache_misses))
    assert (hits and not misses) if sys.argv[1] == "again" else (misses and not hits), (function, hits, misses)
"""


def run_twice(names, script):
    """Run a user's script in two processes. The second must find each of its functions in Numba's cache."""
    for name in names:
        emit(name)
    imports = "".join(f"from {name}_module import *\n" for name in names)
    Path("user.py").write_text(HEADER + imports + textwrap.dedent(script) + FOOTER)
    environment = os.environ | {"NUMBA_DISABLE_JIT": "0", "NUMBA_CACHE_DIR": str(Path("numba").resolve())}
    for time in ("first", "again"):
        done = subprocess.run([sys.executable, "user.py", time], capture_output=True, text=True, env=environment)
        assert done.returncode == 0, f"{time}: {done.stderr}"


def test_cached_code_calls_two_modules_and_meets_ties_and_failures():
    script = """
    @cached
    def both(x, y):
        value, (d_x, d_y) = smooth_value_and_grad(x, y)
        return value, d_x, d_y, cubic_value_and_grad(x, y=2)[1]

    close(both(4.0, -3.0), (-5, 1, 6, 142))
    close(both(0.0, 3.0), (9, 1, 6, -2))
    error = raised(both, 1.0, 12.0)
    assert (type(error).__name__, str(error)) == ("Unstable", "12.0 is too large")
    assert "emit_model.py" in error.__notes__[0]
    """
    run_twice(["smooth", "cubic"], script)


SCRIPTS = {
    "garch": """
    from garch_module import kernel, workspace
    R = np.array([0.3, -0.2, 1.5])

    def garch(p):
        h, total = 1.0, 0.0
        for r in R:
            total, h = total + np.log(h) + r * r / h, p[0] + p[1] * r * r + p[2] * h
        return total / 2

    f = cached(lambda p: garch_value_and_grad(p, R))
    for p in np.array([0.1, 0.1, 0.8]), np.array([0.1, 9, 0.1, 9, 0.8])[::2], np.array([1, 0, 2]):
        value, slope = f(p)
        close([value, *slope], [garch(p), *(garch(p + 1e-30j * unit).imag * 1e30 for unit in np.eye(3))])
    assert str(raised(f, np.ones(1))) == str(raised(garch_value_and_grad, np.ones(1), R))
    assert "p must be a 1-D array of float64, not a 2-D" in str(raised(numba.njit(f.py_func), np.eye(2)))

    @cached
    def bare(p, returns):
        return kernel(p, returns, *workspace())

    close(bare(np.array([0.1, 0.1, 0.8]), R)[0], garch([0.1, 0.1, 0.8]))
    assert bare(np.ones(1), R) is None
    """,
    "waves": """
    f = cached(lambda x: waves_value_and_grad(x), fastmath=True)
    for x in np.linspace(0.1, 3, 40), np.array([0.0, 1.0]):
        value, slope = f(x)
        close(value, np.sum(np.sin(x) * np.exp(x) + x + x**1.7))
        close(slope, (np.sin(x) + np.cos(x)) * np.exp(x) + 1 + 1.7 * x**0.7)
    """,
    "log_det": """
    f = cached(lambda a: log_det_value_and_grad(a))
    a = np.eye(20) + 0.5
    value, slope = f(a)
    close(value, np.linalg.slogdet(a)[1] / 2)
    close(slope + slope.T, np.linalg.inv(a))
    assert type(raised(f, -a)) is np.linalg.LinAlgError
    """,
    "bessel": """
    f = cached(lambda x: bessel_value_and_grad(x))
    found = f(1.5)
    from scipy import special
    w = special.lambertw(1.5).real
    close(found[0], special.i0(1.5) + special.digamma(1.5) + w + special.kv(1.5, 2.0) + 0.125)
    by_order = np.sqrt(np.pi) / 4 * (2 * np.exp(-2) - np.exp(2) * special.exp1(4.0)) + 0.125 * np.log(0.25)
    close(found[1], special.i1(1.5) + special.polygamma(1, 1.5) + w / (1.5 + 1.5 * w) + by_order)
    """,
    "polynomial even": """
    f = cached(lambda x, n: (polynomial_value_and_grad(x, n), even(x, n)))
    assert f(3.0, 2) == ((13.0, 7.0), 2 * (3 * 3 + 9) + 9)
    """,
    "descend maybe": """
    f = cached(lambda x: descend(x))
    close(f(3.0), 5.0)
    assert type(raised(f, 0.0)) is FloatingPointError
    g = cached(lambda x: maybe(x, np=2))
    assert g(1.0) == (1.0, 2.0) and g(-1.0) is None
    """,
    "options seeded area": """
    class Point(NamedTuple):
        radius: float
        angle: float

    @cached
    def f(x, how):
        plain, named = options_value_and_grad(x), options_value_and_grad(x, 2, how, None, flip=True, scale=1)
        return plain, named, options_value_and_grad(x, flip=True), options_value_and_grad(n=1, x=x)

    assert f(2, "power") == ((16, 24), (-4, -4), (-16, -24), (4, 2))
    assert "how = 'power', not 'other'" in str(raised(f, 2, "other"))
    assert cached(lambda x: seeded_jvp(x, d_x=2.0))(3.0) == (9, 12)
    assert "d_x must be a real number" in str(raised(numba.njit(lambda x: seeded_jvp(x)), 3.0))
    g = cached(lambda r: (area_value_and_grad(Point(r, 3.0))[1].angle, area_value_and_grad((r, 3))))
    assert g(2.0) == (8, (24, (24, 8)))
    assert "x must be a real number" in str(raised(numba.njit(lambda x: options_value_and_grad(x)), np.ones(2)))
    """,
    "shift gather": """
    f, x = cached(lambda x, by: shift(x, by)), np.ones(6)
    assert np.shares_memory(f(x, np.full(1, 2.0)), x) and x[0] == 3
    assert f(x[1::2], x[::2]).tolist() == [1, 1] and x.tolist() == [3, 4, 1, 1, 1, 1]
    assert "overlaps another input" in str(raised(f, x, x[2:]))
    g = cached(lambda x, where, n: gather(x, where, n))
    assert g(x, np.array([1, 1]), 3) == 24
    assert type(raised(g, x, np.array([257]), 3)) is TypeError
    assert type(raised(g, x, np.array([1]), 256)) is type(raised(g, x, np.array([1]), -1)) is OverflowError
    """,
}


@pytest.mark.sweep
@pytest.mark.parametrize("names", SCRIPTS)
def test_cached_code_calls_a_module(names):
    run_twice(names.split(), SCRIPTS[names])


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("name", "cause"),
    [("keyed", "has a dict"), ("listed", "has a list"), ("boxed", "box is a Box"), ("counting", "writes into SEEN")],
)
def test_numba_is_told_why_it_cannot_call_a_module(name, cause):
    f = public(name)
    with pytest.raises(TypeError, match=f"Numba's code cannot call {name}, since .*{cause}.*; call it from Python"):
        numba.njit(lambda x: f(x))(1.0)


@pytest.mark.compiled
def test_numba_calls_an_inspected_kernel_and_keeps_its_fastmath_to_itself():
    module = {}
    exec(sg.jit(lambda x: x if x == x else -1.0).inspect(1.0).source, module)
    kernel, workspace = module["kernel"], module["workspace"]
    assert numba.njit(fastmath=True)(lambda x: kernel(x, *workspace()))(2.0) == (2.0,)
    assert kernel(math.nan, *workspace()) == (-1.0,)
