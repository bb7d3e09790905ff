"""The rule test programs: small functions on which structural rules are checked.

Each is a fragment of Python, set in randomly chosen loops and branches. A fragment reads the vector `x` and the matrix
`m`, and changes the number `s` and the vector `u`. Every built-in structural rule must fire in some program that comes
out right, so a new rule may need a new fragment here.
"""

from __future__ import annotations

import random
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from satgrad.terms.array_operations import ArrayOperation, number_of
from satgrad.terms.trees import Tree
from satgrad.terms.types import REAL


class Fragment(NamedTuple):
    code: str
    plain: str | None = None  # The same in plain Python, if the code uses satgrad.
    modes: str = "f r"  # Each word lists derivatives, innermost first: `rf` is forward over reverse. `v` is none.
    is_optimised: bool = False


class Program(NamedTuple):
    body: str
    plain: str | None  # None if the body must be refused.
    mode: str
    is_optimised: bool = False  # It takes time, and few structural rules need it.


HELPERS = """
import dataclasses, typing
import numpy as np
from numpy import linalg as la
import satgrad as sg

DIAGONAL = np.diag([2.0, 3.0, 5.0])

# An array that varies with x. The diagonal of a matrix is large, and its entries are well apart.
def dominant(x, seed, shape):
    places = np.arange(np.prod(np.array(shape))).reshape(shape)
    array = x[(places * 2 + seed) % 9] * (0.7 + 0.3 * np.cos(places + seed))
    return array + np.eye(*shape[-2:]) * (3.0 + 1.5 * np.arange(shape[-1])) if len(shape) > 1 else array

def unwitnessed(a, b):
    return a * np.sin(b)

sg.derivative(of=unwitnessed, wrt="a")(lambda a, b: (unwitnessed(a, b), lambda ct: ct * np.sin(b)))

def pair(a, b):
    return a * b, (np.sin(a), b)

def series(v, a, n):
    return a if n == 0 else np.sin(series(v, a * v[n], n - 1)) + v[0] * a

def damp(v, n):
    if n > 0:
        v[n] *= np.cos(v[n - 1])
        damp(v, n - 1)

def sixth_power(a):
    total = 1.0
    for _ in range(6):
        total *= a
    return total

def product(a, b, c):
    return a * b * c, a + b

# The first witness is false, and must never be chosen over the second.
sg.derivative(of=product)(lambda a, b, c: (product(a, b, c), lambda ct: (7.0 * ct[0], 7.0 * ct[0], 7.0 * ct[0])))
sg.derivative(of=product, wrt=("a", "b"))(
    lambda a, b, c: (product(a, b, c), lambda ct: (ct[0] * b * c + ct[1], ct[0] * a * c + ct[1])))

def wave(v, k):
    return k * np.sin(v)

def wave_jvp(v, k):
    return wave(v, k), lambda dv, dk: k * np.cos(v) * dv + dk * np.sin(v)

def wave_vjp(v, k):
    return wave(v, k), lambda ct: (k * np.cos(v) * ct, np.sin(v) @ ct)

pushed = sg.differentiable_function(wave, jvp=wave_jvp)
both = sg.differentiable_function(wave, jvp=wave_jvp, vjp=wave_vjp)
declared = sg.differentiable(wave, wrt=("v", "k"))
partly = sg.differentiable(sg.differentiable(lambda v, k: wave(v, k)), wrt="k")
sg.derivative(of=partly, wrt="v")(lambda v, k: (wave(v, k), lambda ct: k * np.cos(v) * ct))
roll = sg.linear_function(lambda v: v[np.array([1, 2, 0])], lambda ct: ct[np.array([2, 0, 1])])
double = sg.linear_function(lambda v: 2.0 * v)

@dataclasses.dataclass
class Body:
    place: np.ndarray
    speed: float
    mass: typing.Annotated[float, sg.NoDerivative]
    count: int

@dataclasses.dataclass
class Angle:
    value: float

@sg.tangent_type(of=Angle, fields={"value": "rate"})
@dataclasses.dataclass
class Turn:
    rate: float
"""

_STATEMENTS = [
    Fragment("s = s * x[1] + np.sin(s) / x[2]"),
    Fragment("u[1] = u[0] * s\nu[0] = 0.5\ns += u[1] * u[2]"),
    Fragment("u[2] += x[0] * u[1]\nu[1:] -= np.cos(u[:-1])"),
    Fragment("np.add.at(u, np.array([0, 0, 2]), s * u)\nu = np.tanh(u)"),
    Fragment("w = u.copy()\nu[0] = s * s\ns += np.sin(w) @ u"),
    Fragment("s, (a, u[0]) = pair(s, u[1])\ns += a"),
    Fragment("t = s, u[0]\nfor _ in range(2):\n    t = t[1] * x[3], np.sin(t[0])\ns += t[0] * t[1]"),
    Fragment("for j in range(3):\n    for k in range(j):\n        s = np.sin(s) + u[j] * x[k] * x[4]"),
    Fragment("for j in range(9):\n    s = np.cos(s * x[j])\n    if j * x[0] > 1.0:\n        break"),
    Fragment("s += x[1] * x[2] if x[0] > 0.1 else np.sqrt(-x[0])"),
    Fragment("for j in range(3):\n    s = np.sin(x[0] * (x[1] * s) - x[2] / 3.0 + (-x[3] + (x[4] + s)))"),
    Fragment("s += x[0] * np.log(x[0]) + (1.0 - x[1]) * np.log(1.0 - x[1])"),
]
_FEATURES = [
    Fragment("w = [s]\nfor j in range(4):\n    w.append(np.sin(w[-1]) * x[j])\ns += w[2] * w[-1]"),
    Fragment("for j in range(3):\n    s = np.sin(s) * u[j]\n    u[j] = s * s", modes="ff fr"),
    Fragment("for j in range(int(40 * x[0])):\n    s = np.sin(s) + x[1]", modes="rf"),
    Fragment("w = x.copy()\nfor j in range(9):\n    w[j] = np.sin(w[:j] @ w[:j] + s)\ns += w[8]", modes="rf"),
    Fragment("while s > 0.05:\n    s = 0.5 * np.sin(s)\n    u[0] *= 1.0 + s", modes="rf rr"),
    Fragment(
        "for j in range(2):\n    w = np.sin(u * x[j])\n    w[0] += s\n"
        "    for k in range(3):\n        for n in range(3):\n            s = np.sin(s) + w[k] * w[n]",
        modes="r",
    ),
    Fragment("s += np.sum(np.sin(np.outer(x[: int(10 * x[0])], u).reshape(-1, 2) * s) * x[4:6])"),
    Fragment("s += series(u, s, 2)", modes="f r rr"),
    Fragment("damp(u, 2)"),
    Fragment("s = sg.grad(sixth_power)(s)", "s = 6.0 * s**5", "v", is_optimised=True),  # Forward mode is chosen.
    # Witnesses, and their subsets.
    Fragment("a, b = product(s, u[0], 1.5)\ns = a * b"),
    Fragment("s += product(0.5, s, 1.5)[0] + unwitnessed(s, u[0])"),
    Fragment("u = pushed(u, s) + pushed(np.ones(3), s) + pushed(u, 0.5)"),
    Fragment("u = both(u, s) + declared(u, s)"),
    Fragment("s += partly(u, s) @ u + partly(DIAGONAL[0], s) @ u"),
    Fragment("s += np.sin(roll(u)) @ u + np.sin(double(u)).sum()"),
    Fragment("u = sg.differentiable_function(lambda a, b: a * b, wrt='a').original(u, s)", "u = u * s"),
    Fragment("u = both.vjp(u, s)[1](u)[0] + both.jvp(u, s)[1](u, 0.0)", "u = 2.0 * s * np.cos(u) * u", "v"),
    Fragment("u = roll.transpose(roll.original(u * s) * u)", "u = s * u * u[[2, 0, 1]]", "v"),
    Fragment("u = sg.differentiable(lambda v: v * v).vjp(u)[1](u)", "u = 2.0 * u * u", "v"),
    # Tangent types.
    Fragment(
        "b = Body(u, s, 2.0, 3)\ng = sg.grad(lambda b: b.mass * b.speed * (b.place @ b.place))(b)\n"
        "g = sg.add_tangents(sg.scale_tangent(s, g), sg.add_tangents(g, sg.zero_tangent(b)))\n"
        "u, s = g.place, g.speed",
        "u, s = (1 + s) * 4.0 * s * u, (1 + s) * 2.0 * (u @ u)",
        "v",
    ),
    Fragment("s = sg.grad(lambda a: a.value**3)(Angle(s)).rate", "s = 3.0 * s * s", "v"),
    # Conventions.
    Fragment(
        "g = sg.reabstract(sg.value_and_grad(lambda p: p[0] * p[1][0] * p[1][1]), flat=(0.0, np.zeros(2)))\n"
        "s, u = g(u)",
        "s, u = u.prod(), u.prod() / u",
        "v",
    ),
    Fragment("sg.reabstract(lambda a: a * x[:3], out=True)(s, out=u)", "u = s * x[:3]", "v"),
    # Matrices.
    Fragment("t = dominant(x, 0, (2, 2, 2))\ns += np.sin(la.solve(t, t.mT @ np.sin(t).mT)).sum()", modes="r rf rr"),
    Fragment("u = la.solve(s * m, u) + 0.01 * (m @ m.T) @ u", modes="r rf rr"),
    Fragment("s += np.sum(np.sin(la.inv(s * m) @ m[:, :2]) + np.sin(m[:2] @ la.inv(m + s)).T)", None, "fr rf", True),
    Fragment(
        "factors, pivots, _ = on_arrays(rules, 'band_lu', m, 1)\n"
        "u = on_arrays(rules, 'band_solve', factors, pivots, 1, 1, 0, m, u[None])[0]"
    ),
    Fragment(
        "ab = x[:6].reshape(2, 3) + DIAGONAL[:2, :1]\n"
        "factors, _ = on_arrays(rules, 'definite_band_factors', ab)\n"
        "u = on_arrays(rules, 'definite_band_solve', factors, 0, ab, u[None])[0]"
    ),
    Fragment("s += np.sin(la.svd(dominant(x, 0, (6, 4)))[0][1]).sum()", modes="rf rr"),
    Fragment("s += np.sin(5.0 * la.pinv(dominant(x, 0, (4, 3)), 0.65)).sum()", modes="rf rr"),
]
# Functions of a vector v, to be transposed.
_LINEAR = ["s * v[::-1] - v / x[0]", "np.degrees(v) * 0.01", "la.solve(m, v)"]
_LINEAR += ["np.where(x[:3] > 0.5, v, -v)", "on_arrays(rules, 'transpose', m * v)[0]"]
_NOT_LINEAR = ["np.sin(v)", "v * v", "s / v", "np.where(v > 0, v, 0.0)", "v + 1.0", "(s + v) * x[0] / x[1]"]
_NOT_LINEAR += ["v + np.cos(s)", "v / (1.0 + v)", "np.degrees(v + 1.0)", "sg.jvp(lambda t: t * t, (v,), (v,))[1]"]
_NOT_LINEAR += ["la.solve(m + v, u)", "la.inv(m * v[0]) @ u", "on_arrays(rules, 'matmul', m * v, m * v)[0]"]
_NESTS = [
    "for i in range(2):\n{}",
    "for i in range(len(u) - 2, -1, -1):\n{}",
    "if x[0] > 0.1:\n{}",
    "if x[0] < 0.1:\n    s *= 2.0\nelse:\n{}",
]
# Some rules for types, function values and conventions are out of these programs' reach, and are asked directly.
_F, _X, _ENTRY = ("argument", 0), ("argument", 1), ("entry", 0)
_BOTH, _SECOND = [("yes",), ("yes",)], [("no",), ("yes",)]
_ALL = ("flags", _BOTH, _BOTH), ("primal_arguments",), ("flags", _BOTH, _BOTH)
_SOME = ("flags", _BOTH, _BOTH), ("primal_arguments",), ("flags", _BOTH, _SECOND)
_OWNED_BUFFER = "passed_as", ("owned",), ("by_address",)
_BORROWED_VALUE = "passed_as", ("borrowed",), ("by_value",)
_PIECES = [("real_number",), ("discrete",)]
QUESTIONS: list[tuple[Tree, Tree]] = [
    (("tangent_type", ("captures", _PIECES)), ("fields", [("real_number",), ("nothing",)])),
    (("tangent_type", ("alternatives", _PIECES)), ("alternatives", [("real_number",), ("nothing",)])),
    (("zero_of", ("alternatives", _PIECES[:1]), _X), ("assembled", _X, [("zero_like", ("piece", _X, 0))])),
    (("as_linear", ("linear", _F, _X)), ("linear", _F, _X)),
    (("converted", _OWNED_BUFFER, _BORROWED_VALUE, _X), ("fetched", _X)),
    (("then", ("moved", ("flattened",), ("by_value",), ("ravelled", _X)), []), [_X]),
    (
        ("apply", ("subset", *_SOME, ("narrowed", *_ALL, _ENTRY)), [_F, _X]),
        [("leaf_of", ("direct", _ENTRY, [_F, _X]), 1)],
    ),
]
_WHILE = "n = 0\nwhile n * x[0] < 0.7:\n    n += 1\n{}"


def _nested(nest: str, code: str) -> str:
    return nest.format(textwrap.indent(code, "    "))


def _on_arrays(declared: ArrayOperation, held: Collection[str]) -> Fragment:
    """Axes of different names get different lengths, so that a missing transpose shows. `held` do not vary."""
    operation = declared.at_ranks([2] * len(declared.parameters))
    axes = [name for name, (_, axis) in operation.sources.items() if axis is not None]
    lengths = dict.fromkeys(operation.sources, 1) | {
        name: len(axes) + 1 - k + (len(axes) == 1) for k, name in enumerate(axes)
    }
    operands = []
    for k, parameter in enumerate(operation.parameters):
        if parameter.axes:
            source = "np.linspace(0.2, 0.9, 9)" if parameter.name in held else "x"
            operands.append(f"dominant({source}, {k}, {tuple(int(number_of(n, lengths)) for n in parameter.axes)})")
        else:
            is_constant = parameter.name in operation.constants or parameter.name in held
            operands.append(
                "1" if parameter.element is not REAL else str(0.5 * k) if is_constant else f"s + x[{k % 9}]"
            )
    result = f"[{operation.index}]" * (len(operation.results) > 1)
    shape = tuple(int(number_of(length, lengths)) for length in operation.result.axes)
    weights = f"dominant(x, 7, {shape})" if shape else "x[1]"
    return Fragment(
        f"s += np.sum(np.sin(0.03 * {weights} * on_arrays(rules, {operation.stem!r}, {', '.join(operands)}){result}))"
    )


def programs(
    primitives: Mapping[str, int], operations: Iterable[tuple[ArrayOperation, Collection[str]]]
) -> Iterator[Program]:
    """Small ones come first. `primitives` are further functions to call, with their arities."""
    choose = random.Random(0)
    calls = [Fragment(f"s += {name}({', '.join(f'x[{k % 9}]' for k in range(n))})") for name, n in primitives.items()]
    fragments = (*calls, *_STATEMENTS[:4], *_FEATURES, *(_on_arrays(*each) for each in operations))
    for code, plain, modes, is_optimised in fragments:
        for mode in modes.split():
            nest = choose.choice(_NESTS) if len(mode) == 1 and not plain else None
            body = _nested(nest, code) if nest else code
            yield Program(body, plain or body, mode.strip("v"), is_optimised)
    for image in (*_LINEAR, *_NOT_LINEAR):
        body = f"s += sg.linear_transpose(lambda v: {image}, u)(x[3:6])[0] @ u"
        yield Program(body, f"v = u\ns += ({image}) @ x[3:6]" if image in _LINEAR else None, "")
    mixed = choose.sample([fragment.code for fragment in _STATEMENTS], len(_STATEMENTS))
    for start in range(0, len(mixed), 3):
        first, *others = mixed[start : start + 3]
        body = _nested(_WHILE, "\n".join([first, _nested(choose.choice(_NESTS), "\n".join(others)), "s = np.sin(s)"]))
        yield from (Program(body, body, mode, is_optimised=mode == "r") for mode in ("", "f", "r"))
