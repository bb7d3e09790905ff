import errno
import json
import math
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from satgrad.cli import main
from satgrad.runtime.backends import obstacle
from satgrad.runtime.numba.code import NumbaCode

MODEL = """
from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cli_sibling import cube

print("loading the model")
WEIGHTS = np.array([[2.0, -np.inf], [0.5, 3.0]])
SHIFT = 0.25


class Unstable(ValueError):
    pass


class Polar(NamedTuple):
    radius: float
    angle: float


def garch(p, returns):
    h, total = 1.0, 0.0
    for r in returns:
        total += np.log(h) + r * r / h
        h = p[0] + p[1] * r * r + p[2] * h
    return 0.5 * total


def power(x, n=3, *, scale=2.0):
    total = scale
    for _ in range(n):
        total *= x
    return total


def cubed(x):
    return cube(x)


def gather(x: NDArray[np.float64], where: NDArray[np.int64], pair: tuple[float, int]):
    return x[where].sum() * pair[0] + pair[1]


def halve(x: NDArray[np.float64]):
    x[0] = x[0] / 2
    return x


def spread(x, y):
    return x * y, np.sin(x)


def along(x, axis):
    return x.sum(axis=axis)


def keyed(p, how="square"):
    return p["a"] ** 2 * p["b"].sum() if how == "square" else p["a"]


def closed(rate):
    def gamma(kernel, np=1.0):
        if kernel > 9:
            raise Unstable(f"\\"\\"\\" {{x}} \\\\ \\n {kernel:.1f} is too large")
        return rate * math.gamma(kernel) * WEIGHTS[1, 1] + SHIFT * math.log(np)

    return gamma


hidden = closed(1.5)


def polar(x, y):
    if x == 0 and y == 0:
        return None
    return {"point": Polar(math.hypot(x, y), math.atan2(y, x)), "unit": "rad"}


def area(p: Polar):
    return p.radius**2 * p.angle / 2


def unsupported(x):
    return open(x)
"""
P, RETURNS = np.array([0.1, 0.1, 0.8]), np.array([0.3, -0.2, 1.5])
AT = json.dumps([P.tolist(), RETURNS.tolist()])


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_text(MODEL)
    (tmp_path / "src/cli_sibling.py").write_text("def cube(x):\n    return x * x * x\n")
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("cli_sibling", None)


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        found = main(shlex.split(line))
        captured = capsys.readouterr()
        assert found == status, captured.err
        assert "Traceback" not in captured.err and (status == 0 or not captured.out)
        return captured

    return run


@pytest.fixture
def result(run):
    return lambda line: json.loads(run(line).out, parse_constant=pytest.fail)


@pytest.fixture
def emitted(run):
    def emitted(line):
        run(f"{line} --emit python -o out.py")
        module = runpy.run_path("out.py")
        return module[module["__all__"][0]]

    return emitted


def garch(p, returns):
    h, total = 1.0, 0.0
    for r in returns:
        total, h = total + np.log(h) + r * r / h, p[0] + p[1] * r * r + p[2] * h
    return total / 2


def garch_gradient(p=P, returns=RETURNS):
    """By the complex step."""
    return [garch(p + 1e-30j * unit, returns).imag * 1e30 for unit in np.eye(3)]


@pytest.mark.parametrize("at", [f"'{AT}'", "list.json", "object.json", "named.npz", "ordered.npz"])
def test_gradient_at_a_point(result, at):
    Path("list.json").write_text(AT, encoding="utf-16")
    Path("object.json").write_text(json.dumps({"returns": list(RETURNS), "p": list(P)}), encoding="utf-8-sig")
    np.savez("named.npz", returns=RETURNS, p=P, dates=np.arange(3))
    np.savez("ordered.npz", P, RETURNS)
    found = result(f"src/model.py:garch --wrt p --at {at}")
    assert found == {"value": pytest.approx(garch(P, RETURNS)), "grad": {"p": pytest.approx(garch_gradient())}}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("src/model.py:cubed --wrt x --at 2", {"value": 8.0, "grad": {"x": 12.0}}),
        ("src/model.py:power --mode grad --at [2]", {"value": 16.0, "grad": {"x": 24.0}}),
        ("src/model.py:power --wrt scale,x --at [3,2]", {"value": 18.0, "grad": {"scale": 9.0, "x": 12.0}}),
        ("src/model.py:power --types f64,i64 --at [3,2.0]", {"value": 18.0}),
        ("src/model.py:halve --at [[1,2]]", {"value": [0.5, 2.0]}),
        ("src/model.py:gather --wrt x --at [[1,2],[1,1],[3,4]]", {"value": 16.0, "grad": {"x": [0.0, 6.0]}}),
        ("src/model.py:polar --at [2.0,0.0]", {"value": {"point": {"radius": 2.0, "angle": 0.0}, "unit": "rad"}}),
        (
            """src/model.py:keyed --wrt p --at '[{"a": 3, "b": [1, 1]}]'""",
            {"value": 18.0, "grad": {"p": {"a": 12.0, "b": [9.0, 9.0]}}},
        ),
        ("src/model.py:area --wrt p --at [[2,3]]", {"value": 6.0, "grad": {"p": {"radius": 6.0, "angle": 2.0}}}),
        ("--expr 'b / a' --at [1,4]", {"value": 0.25}),
        ("--expr 'max(e, tau) * cos(pi) + np.sum(v[1:])' --at [1,2,[5,6]]", {"value": 4.0}),
        ("--expr 'log(x)' --wrt x --at [0]", {"value": "-Infinity", "grad": {"x": "Infinity"}}),
        ("""--expr 'x + 1' --at '[["NaN", Infinity, 1]]'""", {"value": ["NaN", "Infinity", 2.0]}),
        ("--expr 'x * y' --wrt x,y --mode jvp --at [2,3]", {"value": 6.0, "jvp": 5.0}),
        ("--expr 'x * y' --wrt x,y --mode jvp --at [2,3] --tangent [null,10]", {"value": 6.0, "jvp": 20.0}),
        ("src/model.py:power --wrt scale --mode jvp --at [2]", {"value": 16.0, "jvp": 8.0}),
        ("--expr 'x * x' --mode vjp --at [[2,3]]", {"value": [4.0, 9.0], "vjp": {"x": [4.0, 6.0]}}),
        (
            "src/model.py:spread --wrt x,y --mode vjp --at [0,3] --cotangent [2,5]",
            {"value": [0.0, 0.0], "vjp": {"x": 11.0, "y": 0.0}},
        ),
    ],
)
def test_results(result, line, expected):
    assert result(line) == expected


@pytest.mark.compiled
@pytest.mark.parametrize("backend", ["llvm", "numba"])
def test_backend_chooses_what_compiles(result, monkeypatch, backend):
    if backend == "llvm" and obstacle():
        pytest.skip(obstacle())
    made, make = [], NumbaCode.__init__
    monkeypatch.setattr(NumbaCode, "__init__", lambda *args: (made.append(args), make(*args))[1])
    assert result(f"--expr 'x * y' --wrt x --at [2,3] --backend {backend}") == {"value": 6.0, "grad": {"x": 3.0}}
    assert bool(made) == (backend == "numba")


def test_rules_reach_expressions(run, result):
    Path("mine.rules").write_text("primitive soft(x) = log1p(exp(x))\nd soft(x) / dx = 1 / (1 + exp(-x))\n")
    line = "--expr 'soft(x)' --wrt x --rules mine.rules"
    assert result(f"{line} --at 0") == {"value": pytest.approx(math.log(2)), "grad": {"x": 0.5}}
    assert "mine.rules:2" in run(f"{line} --explain").err


def test_math_chooses_the_tier(run):
    Path("mine.rules").write_text("rule circle [algebra]: sin(x)**2 + cos(x)**2 => 1\n")
    line = "--expr 'sin(x)**2 + cos(x)**2' --rules mine.rules"
    assert "sin(" in run(line).out
    assert "sin(" not in run(f"{line} --math algebra").out


def test_only_results_go_to_stdout(run):
    out, err = run("src/model.py:garch --wrt p --types 'f64[:], f64[:]' --stats --explain")
    assert out.startswith("function garch(f64[:], f64[:])") and "saturated" not in out
    assert all(text in err for text in ("loading the model", "d log/dx", "stop reason"))


def test_annotations_are_types(run):
    assert "gather(f64[:], i64[:], f64, i64)" in run("src/model.py:gather").out


def test_help_has_examples(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert "model.py:garch --wrt p" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "either FILE.py:FUNCTION or --expr"),
        ("--expr x --stat", 2, "did you mean `--stats`"),
        ("--expr x --mode gard", 2, "did you mean `grad`"),
        ("--expr x --backend nunba", 2, "did you mean `numba`"),
        ("--expr x --backend llvm --emit python", 2, "compiled by Numba"),
        ("src/modle.py:garch", 2, "did you mean `src/model.py`"),
        ("src/model.py:grach", 2, "did you mean `garch`"),
        ("src/model.py", 2, "name a function"),
        ("src/model.py garch", 2, "`src/model.py:garch`"),
        ("src/model.py:SHIFT", 2, "not a function"),
        ("src/model.py:garch --wrt return", 2, "did you mean `returns`"),
        ("src/model.py:garch --types 'f64[:]'", 2, "nothing for returns"),
        ("src/model.py:garch --types 'f46, f64'", 2, "did you mean `f64`"),
        ("src/model.py:garch --types 'f64[3], f64'", 2, "`f64[3]` is not a type"),
        ("src/model.py:garch --at [1,2,3]", 2, "3 entries"),
        ("src/model.py:garch --at [[1,2]", 2, "cannot be read as JSON"),
        ("src/model.py:garch --at ' '", 2, "it is empty"),
        ("src/model.py:garch --at '// p [[1],[1]]'", 2, "at `// p"),
        ("src/model.py:garch --at [[1,],[1]]", 2, "comma"),
        ("src/model.py:garch --at [[1,null],[1]]", 2, "`p` must be made of real numbers"),
        ("src/model.py:garch --at [[[1],[2,3]],[1]]", 2, "rows of `p` differ"),
        ("src/model.py:garch --at pickled.npz", 2, "np.savez"),
        ("src/model.py:garch -o src/model.py", 2, "would overwrite"),
        ("src/model.py:power --types f64,i64 --at [1,2.5]", 2, "cannot hold 2.5"),
        ("src/model.py:power --types f64,i64 --wrt n", 2, "`n` has no gradient"),
        ("src/model.py:along --types 'f64[:, :], i64'", 2, "`axis` decides a type"),
        ("--expr x --mode jvp --at [[1,2]] --tangent [[1]]", 2, "must have shape (2,)"),
        ("--expr x --tangent 1", 2, "needs --mode jvp"),
        ("--expr x -o nowhere/out.txt", 2, "cannot be written"),
        ("--expr x --rules none.rules", 2, "no file `none.rules`"),
        ("--expr x --rules broken.rules", 1, "broken.rules:1"),
        ("src/model.py:area --at [[1]]", 2, "'angle'"),
        ("src/model.py:garch --wrt p", 1, "--types"),
        ("src/model.py:garch --wrt p --at [[1],[1]]", 1, "IndexError"),
        ("src/model.py:hidden --at 10.0", 1, "10.0 is too large"),
        ("src/model.py:unsupported", 1, "return open(x)"),
        ("syntax.py:f", 1, "syntax.py:1: SyntaxError"),
        ("exits.py:f", 1, "exits.py:2"),
        ("--expr 'x +'", 1, "invalid syntax"),
        ("--expr 'x^2'", 1, "write `**`"),
        ("--expr 'sinn(x)'", 1, "did you mean `sin"),
        ("--expr 'x * x' --wrt x --at [[1,2]]", 1, "one number"),
    ],
)
def test_errors_name_their_cause(run, line, status, message):
    Path("syntax.py").write_text("def f(:\n")
    Path("exits.py").write_text("import sys\nsys.exit(0)\n")
    Path("broken.rules").write_text("primitive (\n")
    np.savez("pickled.npz", p=np.array([{}]))
    assert message in run(line, status).err


@pytest.mark.parametrize(
    "text",
    ["open('made', 'w')", "np.save('made', x)", "__import__('os').mkdir('made')", "x.__class__", "(lambda: x)()"],
)
def test_an_expression_is_only_a_formula(run, text):
    assert "--expr" in run(f"--expr {shlex.quote(text)} --at 1.0", 1).err
    assert not list(Path().glob("made*"))


def test_module_has_hidden_inputs_defaults_and_exceptions(emitted):
    f = emitted("src/model.py:hidden")
    assert f(4) == pytest.approx(27.0)
    assert f(kernel=4.0, np=math.e) == pytest.approx(27.25)
    with pytest.raises(ValueError, match="math domain") as caught:
        f(1.0, -1.0)
    assert "model.py" in caught.value.__notes__[0]
    with pytest.raises(ValueError) as caught:
        f(12.0)
    assert (type(caught.value).__name__, str(caught.value)) == ("Unstable", '""" {x} \\ \n 12.0 is too large')


def test_module_gives_results_their_structure(emitted):
    f = emitted("src/model.py:polar")
    assert f(0, 0) is None
    assert f(3, 4) == {"point": (5.0, pytest.approx(math.atan2(4, 3))), "unit": "rad"}
    assert f(3, 4)["point"].radius == 5.0
    assert emitted("src/model.py:area --wrt p")((2, 3))[1].angle == 2.0


def test_module_writes_into_arguments(emitted):
    f, x = emitted("src/model.py:halve"), np.ones(4)
    view = x[1::2]
    assert f(view) is view and f(x) is x
    assert x.tolist() == [0.5, 0.5, 1.0, 1.0]


def test_module_refuses_what_it_was_not_generated_for(emitted):
    f = emitted("src/model.py:along --at [[[1.0]],1]")
    assert f([[1, 2], [3, 4]], 1).tolist() == [3.0, 7.0]
    with pytest.raises(ValueError, match="axis = 1"):
        f(np.eye(2), 0)
    with pytest.raises(TypeError, match="2-D array"):
        f(np.ones(2), 1)
    f = emitted("""src/model.py:keyed --wrt p --at '[{"a": 3, "b": [1]}]'""")
    assert f({"b": [1, 2], "a": 2})[1]["a"] == 12.0
    with pytest.raises(ValueError, match="how = 'square'"):
        f({"b": [1, 2], "a": 2}, "other")


def test_module_takes_seeds(emitted):
    assert emitted("src/model.py:power --mode jvp")(2.0, d_x=0.5) == (16.0, 12.0)
    assert emitted("src/model.py:spread --mode vjp --wrt y,x")(0.0, 3.0, (2.0, 5.0)) == ((0.0, 0.0), (0.0, 11.0))
    assert emitted("--expr 'x * x' --mode vjp --types f64[:]")([2, 3], [1, 10])[1].tolist() == [4.0, 60.0]


def test_module_keeps_narrow_numbers(emitted):
    f = emitted("--expr '(x * x, n + n)' --types f32,i8")
    assert [(type(x), x) for x in f(0.1, 3)] == [(np.float32, np.float32(0.1) ** 2), (np.int8, 6)]
    with pytest.raises(OverflowError):
        f(0.1, 300)


def test_module_runs_compiled_without_satgrad(run):
    run("src/model.py:garch --wrt p --types 'f64[:], f64[:]' --emit python -o garch_grad.py")
    run("--expr 'lgamma(x) * tanh(x) + exp(x)' --wrt x --emit python -o special_grad.py")
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["satgrad", "egglog", "sympy", "platformdirs"]))  # Importing these now fails.
from garch_grad import garch_value_and_grad as f
from special_grad import expr_value_and_grad as g
try:
    f([0.1], [0.3])
except IndexError:
    f([1, 0, 0], [0.3])
    value, slope = f(*{AT})
    print(json.dumps([value, *slope, *g(1)]))
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "0"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    expected = [garch(P, RETURNS), *garch_gradient(), math.e, math.e - np.euler_gamma * math.tanh(1)]
    assert json.loads(done.stdout) == pytest.approx(expected, rel=1e-12)


GREEK = """
def kernel(σ, µ, range, np, numba, fault):
    len, t1, x̂ = σ * µ, range, 1.0
    for unsigned in fault:
        x̂, t1 = t1 * unsigned, x̂ + len
    d_σ = x̂ * np + t1 * numba
    return d_σ
"""


def test_names_do_not_collide_with_generated_code(run, result, emitted):
    Path("my models").mkdir()
    Path("my models/σ model.py").write_text(GREEK, encoding="utf-8-sig", newline="\r\n")
    point = {"σ": 2, "µ": 3, "range": 5, "np": 7, "numba": 11, "fault": [0.5, 4.0]}
    text = json.dumps(point, indent=2, ensure_ascii=False)
    Path("my models/a point.json").write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    line = "'my models/σ model.py:kernel' --wrt σ,µ --at 'my models/a point.json'"
    assert result(line) == {"value": 289.5, "grad": {"σ": 117.0, "μ": 78.0}}
    assert emitted(line)(*point.values()) == (289.5, (117.0, 78.0))
    assert "(σ, μ, range_1, np_1," in Path("out.py").read_text(encoding="utf-8")


def test_output_is_whole_or_absent(run, monkeypatch):
    def disk_fills(path, data, write=Path.write_bytes):
        write(path, data[:5])
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.txt").write_text("as it was")
    monkeypatch.setattr(Path, "write_bytes", disk_fills)
    for name in ("out.txt", "new.txt"):
        assert "No space left" in run(f"--expr x -o {name}", 2).err
    assert Path("out.txt").read_text() == "as it was" and sorted(os.listdir()) == ["out.txt", "src"]


def test_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "satgrad.cli", "--wrt", "x"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "--expr" in done.stderr
