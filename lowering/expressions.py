"""The pieces of a kernel's text: Python expressions for operations, with no more parentheses than they need."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from satgrad.lowering.variants import IN_SINGLE, VARIANTS
from satgrad.runtime.library import ufuncs
from satgrad.terms.hosts import OPERATORS
from satgrad.terms.names import Names
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

Lines = Iterator[str]
DTYPES = {REAL: "np.float64", INT: "np.int64", BOOL: "np.bool_"}

# How tightly a text binds, as in Python.
CONDITIONAL, NOT, COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, UNARY, ATOM = range(11)
_BINDING = {"+": SUM, "-": SUM, "|": OR, "^": XOR, "&": AND, ">>": SHIFT}
_BINDING |= dict.fromkeys(("*", "/", "//", "%"), PRODUCT) | dict.fromkeys(("<", "<=", "==", "!="), COMPARISON)
_INFIX = {
    **{"iadd": "+", "isub": "-", "imul": "*", "iand": "&", "ior": "|", "ixor": "^", "both": "&", "either": "|"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "flow_marks": "|"},
}
_CALLS = {"imin": "min", "imax": "max", "ipow": "integer_power", "real": "float"}


class Text(NamedTuple):
    code: str
    binding: int = ATOM

    def __str__(self) -> str:
        return self.code

    def bound(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


class Texts(dict[Node, Text]):
    """How each term is spelt at the point of a function that is being written: as a variable, or as an expression."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.fresh = Names(reserved).fresh
        self._variables: dict[Node, str] = {}  # Both versions of a loop use the same names.

    def variable(self, node: Node, hint: str | None = None) -> str:
        """Spell a term as a variable from here on, and give its name."""
        if node not in self._variables:
            self._variables[node] = self.fresh(node.name or hint)
        self[node] = Text(self._variables[node])
        return self._variables[node]

    def of(self, nodes: Iterable[Node]) -> list[Text]:
        return [self[node] for node in nodes]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def infix(left: Text, symbol: str, right: Text) -> Text:
    binding = _BINDING[symbol]
    return Text(f"{left.bound(binding + (binding == COMPARISON))} {symbol} {right.bound(binding + 1)}", binding)


def call(function: str, *args: Text | str) -> Text:
    return Text(f"{function}({', '.join(map(str, args))})")


def constant(value: bool | int | float) -> Text:
    code = repr(value) if math.isfinite(value) else repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return Text(code, UNARY if code.startswith("-") else ATOM)


def tuple_display(items: Sequence[Text | str]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def is_single(type: Type) -> bool:
    return isinstance(type, Buffer) and type.is_single


def dtype_of(type: Type) -> str:
    assert isinstance(type, Buffer)
    return "np.float32" if type.is_single else DTYPES[type.element]


def placeholder(type: Type) -> str:
    if isinstance(type, Buffer):
        return f"np.empty({(0,) * type.rank}, {dtype_of(type)})"
    return "0.0" if type is REAL else "0" if type is INT else "False"


def negated(operand: Text) -> Text:
    return Text(f"-{operand.bound(ATOM)}", UNARY)


def opposite(condition: Text) -> str:
    return condition.code.removeprefix("not ") if condition.binding == NOT else f"not {condition.bound(NOT)}"


def allocation(node: Node, texts: Texts, is_filled: bool = True) -> Text:
    """A new array for a `full`, a `blank` or a `tape`."""
    fill, shape = node.args[1], [texts[length].code for length in node.args[2:]] or ["0"]
    size, dtype = shape[0] if len(shape) == 1 else tuple_display(shape), dtype_of(node.type)
    is_filled &= node.op == "full"
    if is_filled and repr(fill.data) not in ("0", "0.0", "False"):
        return call("np.full", size, texts[fill], dtype)
    return call("np.zeros" if is_filled else "np.empty", size, dtype)


def assignments(moves: Mapping[str, str]) -> Lines:
    """Statements that give variables their new values as if all at once."""
    reads = {name: set(re.findall(r"\w+", value)) - {name} for name, value in moves.items()}
    while reads:
        wanted = set().union(*reads.values())
        names = [name for name in reads if name not in wanted]
        yield from (f"{name} = {moves[name]}" for name in names)
        if not names:
            names = list(reads)
            yield f"{', '.join(names)} = {', '.join(moves[name] for name in names)}"
        for name in names:
            del reads[name]


def operation(node: Node, args: Sequence[Text], primitives: Primitives, vectorised: Collection[str] = ()) -> Text:
    """`vectorised` are the host functions whose variants the kernel calls."""
    if node.op in IN_SINGLE and node.op in vectorised:
        return call(node.op, *args)
    if node.op in primitives:
        return _host_call(primitives[node.op].host or "", args, vectorised)
    first, last, known = args[0], args[-1], node.args[-1].value if node.args[-1].is_constant else None
    match node.op:
        case "iadd" if known is not None and known < 0:
            return infix(first, "-", constant(-known))
        case "idiv" if known in (None, 0, -1):
            return call("floor_quotient", first, last)
        case "idiv" | "imod":
            divisor = last if known else call("select", infix(last, "==", constant(0)), "1", last)
            return infix(first, "//" if node.op == "idiv" else "%", divisor)
        case "ishift":
            return infix(first, ">>", call("min", call("max", last, "0"), "63"))
        case "negate":
            return Text(f"not {first.bound(NOT)}", NOT)
        case "integer":
            return call("truncate" if node.args[0].type is REAL else "int", first)
        case "real" if node.args[0].type is BOOL:
            return call("select", first, "1.0", "0.0")
        case "stretch":
            return call("select", infix(last, "==", constant(1)), "0", first)
        case "trusted":
            return first
    return infix(first, _INFIX[node.op], last) if node.op in _INFIX else call(_CALLS.get(node.op, node.op), *args)


def _host_call(host: str, args: Sequence[Text], vectorised: Collection[str]) -> Text:
    module, _, function = host.rpartition(".")
    if module == "operator":
        return negated(args[0]) if function == "neg" else infix(args[0], OPERATORS[function], args[1])
    if host in vectorised:
        return call(VARIANTS[host], *args)
    if host == "numpy.power":
        return call("library_power", *args)
    if module == "numpy" and f"ufunc_{function}" in ufuncs.__all__:
        return call(f"ufunc_{function}", *args)
    prefix = {"numpy": "np.", "special": "", "scipy.special": "scipy_"}[module]
    return call(prefix + function, *args)
