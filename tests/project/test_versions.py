"""What differs between platforms, and between the releases of Python and of the libraries."""

import functools
import inspect
import os
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, program
from support.strictness import strictly

import satgrad as sg
from satgrad.cli import main

since_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="new in Python 3.14")

WITHOUT_POSIX = """
import os, signal, sys
import egglog.bindings, llvmlite.binding, numba, numpy, platformdirs, scipy.linalg  # They go by `sys.platform`.

for module, names in {
    os: "register_at_fork fork forkpty getuid geteuid getgid getegid pread pwrite killpg setsid uname sysconf confstr "
    "sched_getaffinity fchmod fchown chown statvfs O_NOFOLLOW O_NONBLOCK O_CLOEXEC O_DIRECTORY",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGUSR1 alarm setitimer pthread_kill pthread_sigmask siginterrupt",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))

import satgrad as sg, satgrad.cli
print(sg.grad(lambda x: x * x * x)(2.0))
"""


def test_nothing_that_only_posix_has_is_needed(tmp_path):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "SATGRAD_CACHE_DIR": str(tmp_path)}
    for _ in ("compiled", "read from the cache"):
        assert subprocess.check_output([sys.executable, "-c", WITHOUT_POSIX], text=True, env=environment) == "12.0\n"


def test_a_function_that_numpy_removes_is_not_needed():
    subprocess.check_call([sys.executable, "-c", "import numpy; vars(numpy).pop('fix', None); import satgrad"])


def test_draws_are_left_to_python_if_numba_moves_its_samplers(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba.np.random.distributions", None)
    with strictly(), pytest.raises(sg.UnsupportedError, match="this version of Numba"):
        sg.jit(lambda rng: rng.normal())(np.random.default_rng(0))
    assert sg.jit(lambda rng: rng.normal())(np.random.default_rng(0)) == np.random.default_rng(0).normal()


def test_a_ufunc_is_refused_if_numba_moves_its_function(monkeypatch):
    ufunc = numba.vectorize(lambda x: x * x)
    monkeypatch.delattr(ufunc, "_dispatcher")
    with strictly(), pytest.raises(sg.UnsupportedError, match="this version of Numba"):
        sg.grad(lambda x: ufunc(x))(2.0)


@pytest.mark.parametrize("items", ["1e16, 1, -1e16", "1e16, True, -1e16", "1, 1e16, -1e16", "1e16, 1.0, -1e16"])
def test_sum_treats_ints_as_this_python_does(items):
    assert_like_python(program("x", "sum(x)"), eval(items))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters are new in Python 3.12")
def test_functions_with_type_parameters():
    outer = program(
        "",
        """
        class Power[T]:
            def of[U: float](self, x: U) -> U:
                return x**3
        def f[T](x: T, scale=(lambda: 2.0)()) -> T:
            def scaled[U](y: U) -> U:
                return scale * y
            return scaled(Power().of(x)), scaled
        return f
        """,
        __name__="model",
    )
    f = outer()
    assert_gradient(lambda x: f(x)[0], 1.5)
    assert sg.jit(f)(1.5)[1](4.0) == 8.0


UNEVALUATED = """
import dataclasses, typing, satgrad as sg

@dataclasses.dataclass
class Line:
    slope: Missing
    offset: typing.Annotated[Missing, sg.NoDerivative]

def cube(x: Missing) -> Missing:
    return x**3

@sg.derivative(of=cube)
def pullback(x: Missing):
    return x**3, lambda seed: 3 * x * x * seed

def f(x: Missing, scale: float = 2.0):
    def at(line: Later):
        return line.slope * line.offset
    return scale * at(Line(cube(x), 1.0))
"""


@since_3_14
def test_annotations_may_name_what_was_never_imported(tmp_path, capsys):
    (tmp_path / "lazy.py").write_text(UNEVALUATED)
    model = runpy.run_path(str(tmp_path / "lazy.py"))
    gradient = sg.grad(model["f"])
    assert gradient(2.0) == 24.0 and list(inspect.signature(gradient).parameters) == ["x", "scale"]
    assert vars(sg.grad(lambda p: p.slope * p.offset)(model["Line"](2.0, 3.0))) == {"slope": 3.0, "offset": None}
    assert main([f"{tmp_path / 'lazy.py'}:f", "--wrt", "x", "--at", "2.0"]) == 0
    assert "24.0" in capsys.readouterr().out


@since_3_14
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("print(t'{x}')", "this kind of expression"),
        ("functools.partial(second, functools.Placeholder, 2.0)(x)", "Placeholder"),
        ("given(x)", "Placeholder"),
        ("model.at(x)", "staticmethod"),
    ],
)
def test_what_is_new_in_python_is_refused(body, cause):
    def second(a, b=0.0, c=0.0):
        return b

    class Model:
        at = functools.partial(second)

    given = functools.partial(second, functools.Placeholder, 2.0)
    with pytest.raises(sg.UnsupportedError, match=rf"(?s)\.py:2.*{cause}"):
        sg.jit(program("x", body, second=second, given=given, model=Model()))(1.5)
