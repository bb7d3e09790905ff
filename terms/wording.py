"""Names and short formulas for terms, made from the names in the user's source.

Kernels use them for their variables, and `.explain()` uses them to say which values are taped.
"""

from __future__ import annotations

from satgrad.terms.operations import UPDATES
from satgrad.terms.program import Node

# Each operator's sign, and how tightly it binds.
OPERATORS = {
    **{"lt": ("<", 1), "le": ("<=", 1), "eq": ("==", 1), "ne": ("!=", 1)},
    **{"add": ("+", 2), "sub": ("-", 2), "iadd": ("+", 2), "isub": ("-", 2)},
    **{"mul": ("*", 3), "chain": ("*", 3), "div": ("/", 3), "imul": ("*", 3), "idiv": ("//", 3), "pow": ("**", 5)},
}
_UNSPOKEN = ("wrap", "stretch", "trusted", "real")  # The user did not write these.
_NOUNS = {"add": "total", "sub": "difference", "mul": "product", "chain": "product", "div": "ratio", "pow": "power"}
_DEPTH = 3


def name_of(node: Node) -> str | None:
    """A term's own name, or that of the array that it is a later version of."""
    while not node.name:
        if node.op in UPDATES or node.op in _UNSPOKEN:
            node = node.args[0]
        elif node.op in ("carry", "out") and not node.slot.initial.is_constant:
            node = node.slot.initial
        else:
            return None
    return node.name


def stem_of(node: Node) -> str | None:
    """A name to build others on, however vague."""
    is_unary = len(node.args) == 1 and node.op != "field"
    return telling_name(node) or (f"{node.op}_value" if is_unary else _NOUNS.get(node.op))


def telling_name(node: Node) -> str | None:
    """`h` for a variable, `p2` for `p[2]`, `len_p` for `len(p)`, `tanh_x` for `tanh(x)`."""
    if name := name_of(node):
        return name
    if node.op == "dim" and (array := name_of(node.args[0])):
        return f"{array}_shape{node.args[1].data}" if node.args[1].data else f"len_{array}"
    if node.op == "load" and (array := name_of(node.args[0])):
        parts = (str(i.data) if i.is_constant and i.index >= 0 else f"_{name_of(i) or 'item'}" for i in node.args[1:])
        return array + "".join(parts)
    if len(node.args) == 1 and node.op != "field" and (operand := name_of(node.args[0])):
        return f"{node.op}_{operand}"
    return None


def spoken(node: Node, depth: int = _DEPTH, binding: int = 0) -> str:
    """A term as the user might have written it, down to their variables."""
    if node.is_constant:
        return repr(node.data)
    if name := name_of(node):
        return name
    if node.op in _UNSPOKEN:
        return spoken(node.args[0], depth, binding)
    if node.op == "counter":
        return "iteration"
    if not depth or not node.args or node.op in ("field", "full", "blank"):
        return "..."
    if node.op in OPERATORS:
        sign, strength = OPERATORS[node.op]
        left, right = (spoken(arg, depth - 1, strength + k) for k, arg in enumerate(node.args))
        return f"({left} {sign} {right})" if strength < binding else f"{left} {sign} {right}"
    if node.op == "neg":
        return f"-{spoken(node.args[0], depth, 4)}"
    if node.op == "load":
        return f"{name_of(node.args[0]) or 'array'}[{', '.join(spoken(index, 1) for index in node.args[1:])}]"
    return f"{node.op}({', '.join(spoken(arg, depth - 1) for arg in node.args)})"
