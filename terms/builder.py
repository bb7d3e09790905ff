"""The one way to make terms.

The builder hash-conses, so equal terms are one node and can be compared with `is`. It works out each term's type and
scope, and simplifies arithmetic on integers and truth values at once. It never simplifies real arithmetic, which is the
job of the rules.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from satgrad.terms.array_operations import ON_LENGTHS, ArrayOperation, rank_of
from satgrad.terms.callees import Callee, Extern, origin, owned, signature
from satgrad.terms.formulas import Formula, evaluate_formula
from satgrad.terms.operations import ALLOCATIONS, CORE, LARGEST_INT, Primitives
from satgrad.terms.program import TOP, Function, Node, Place, Region
from satgrad.terms.support.errors import Position
from satgrad.terms.support.limits import PROGRAM_SIZE
from satgrad.terms.types import BOOL, EFFECT, INT, NUMBERS, REAL, SITE, Atom, Buffer, Product, Type, leaves

Operand = Node | bool | int | float
Shaper = Callable[[Node], Sequence[Node]]  # Gives the shape of a buffer.
_CONVERSIONS = {BOOL: bool, INT: int, REAL: float}
_UNITS = {"add": 0.0, "mul": 1.0, "iadd": 0, "imul": 1, "both": True, "either": False}


class Builder:
    def __init__(self, primitives: Primitives) -> None:
        self.primitives = primitives
        self.position: Position | None = None
        self._known: dict[tuple[object, ...], Node] = {}
        self._room = PROGRAM_SIZE.value

    def node(self, op: str, args: tuple[Node, ...], type: Type, data: object = None, scope: Region = TOP) -> Node:
        for arg in args:
            if arg.scope.depth > scope.depth:
                scope = arg.scope
        # A constant is keyed by its text, so that -0.0 differs from 0.0 and NaN equals itself.
        key = (op, args, repr(data) if op == "const" else data, scope, type)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = Node(op, args, type, scope, data, self.position)
            if len(self._known) > self._room:
                cause = "the program is too large, counting inlined helpers, unrolled loops and derivatives"
                raise PROGRAM_SIZE.error(cause, "keep repeated work in loops over arrays", self.position)
        return node

    def constant(self, value: bool | int | float | None) -> Node:
        """A bool, an int or a float. None gives the effect token that comes before any effect."""
        if value is None:
            return self.node("const", (), EFFECT)
        type = BOOL if isinstance(value, bool) else INT if isinstance(value, int) else REAL
        return self.node("const", (), type, _CONVERSIONS[type](value))

    def zero(self, type: Atom) -> Node:
        return self.constant(_CONVERSIONS[type](0))

    def parameter(self, place: Place, type: Type) -> Node:
        return self.node("parameter", (), type, place)

    def parameters(self, types: Iterable[Type]) -> list[Node]:
        return [self.parameter(Place(index), type) for index, type in enumerate(types)]

    def call(self, callee: Callee, args: Iterable[Node]) -> Node:
        """A call whose result is a flat tuple of the callee's leaves."""
        return self.node("call", tuple(args), Product(signature(callee)[1]), callee)

    def forward_declared(self, like: Callee, parameters: tuple[Type, ...], results: tuple[Type, ...]) -> Function:
        """A new version of a routine that has no body yet, so that the body which it is given can call it."""
        result = self.placeholder(Product(results), TOP)
        return Function(origin(like).name, parameters, result, owned(like), is_recursive=True)

    def extern(self, number: int, operands: Iterable[Type], results: Iterable[Type]) -> Extern:
        result = self.placeholder(Product((EFFECT, *results)), TOP)
        return Extern(f"python_{number}", (EFFECT, INT, INT, *operands), result, number=number)

    def counter(self, loop: Region) -> Node:
        return self.node("counter", (), INT, scope=loop)

    def site(self, region: Region, is_single: bool = False) -> Node:
        """With `is_single`, what is allocated there needs only float32: see Note [Single precision]."""
        return Node("site", (), SITE, region, is_single, self.position)

    def blank(self, region: Region, like: Node, shape: Sequence[Operand], name: str | None = None) -> Node:
        """A new array, to be written before it is read, for numbers of the type that `like` is or holds."""
        array = self("blank", self.site(region), self.zero(like.element), *shape)
        array.name = name
        return array

    def placeholder(self, type: Type, region: Region) -> Node:
        """A term that nothing will read."""
        if isinstance(type, Product):
            return self.pack([self.placeholder(item, region) for item in type.items])
        if isinstance(type, Buffer):
            return self("blank", self.site(region), _CONVERSIONS[type.element](1), *[0] * type.rank)
        return self.constant(None) if type is EFFECT else self.zero(type)

    def pack(self, items: Sequence[Node]) -> Node:
        return self.node("tuple", tuple(items), Product(tuple(item.type for item in items)))

    def field(self, whole: Node, *path: int) -> Node:
        for index in path:
            assert isinstance(whole.type, Product)
            whole = self.node("field", (whole,), whole.type.items[index], index)
        return whole

    def leaves(self, node: Node) -> list[Node]:
        """The parts of a term that are not tuples, from left to right."""
        if node.op == "tuple":
            return [leaf for item in node.args for leaf in self.leaves(item)]
        return [self.field(node, *path) for path, _ in leaves(node.type)]

    def grouped(self, nodes: Iterator[Node], type: Type) -> Node:
        """The inverse of `leaves`: it takes as many nodes as the type has leaves, and makes one term of them."""
        if isinstance(type, Product):
            return self.pack([self.grouped(nodes, item) for item in type.items])
        return next(nodes)

    def convert(self, node: Node, type: Type) -> Node:
        if node.type == type:
            return node
        if type is BOOL:
            return self("ne", node, self.zero(node.element))
        return self("real" if type is REAL else "integer", node)

    def formula(self, formula: Formula, arguments: Mapping[str, Node]) -> Node:
        return evaluate_formula(formula, arguments, lambda op, args: self(op, *args), self.constant)

    def fold(self, op: str, terms: Iterable[Node]) -> Node:
        """The terms joined from the left by `add`, `imul`, `both` or the like. With no terms, it is the unit."""
        nodes = list(terms)
        return functools.reduce(functools.partial(self, op), nodes) if nodes else self.constant(_UNITS[op])

    def shape(self, array: Node) -> list[Node]:
        """The lengths of a buffer's axes. A number has none."""
        return [self("dim", array, axis) for axis in range(array.type.rank if isinstance(array.type, Buffer) else 0)]

    def offset(self, shape: Sequence[Node], index: Sequence[Node]) -> Node:
        """An element's position in row-major order."""
        offset = self.constant(0)
        for length, position in zip(shape, index, strict=True):
            offset = self("iadd", self("imul", offset, length), position)
        return offset

    def __call__(self, op: str, *operands: Operand) -> Node:
        args = tuple(x if isinstance(x, Node) else self.constant(x) for x in operands)
        core = CORE.get(op)
        if op == "zero":
            return self.node(op, (), REAL)
        if op in self.primitives.arrays:
            return self._on_arrays(self.primitives.arrays[op], args)
        if core is None:
            return self.node(op, args, self.primitives[op].result)
        if core.evaluate and all(arg.is_constant for arg in args):
            return self.constant(core.evaluate(*(arg.data for arg in args)))
        return self._shortcut(op, args) or self.node(op, args, result_type(op, args))

    def _on_arrays(self, declared: ArrayOperation, args: Sequence[Node]) -> Node:
        """Rules write every number as a real, so each is converted to the type that the operation takes."""
        operation = declared.at_ranks([rank_of(arg.type) for arg in args])

        def converted(arg: Node, type: Type) -> Node:
            arg = arg.args[0] if arg.op == "real" and type is INT else arg
            return self.convert(arg, type) if arg.type in NUMBERS and type in NUMBERS else arg

        operands = tuple(map(converted, args, (parameter.type for parameter in operation.parameters)))
        return self.node(operation.name, operands, operation.result.type, operation)

    def length(self, formula: Formula, lengths: Mapping[str, Node]) -> Node:
        """The length of an axis of an array operation, given those that it names."""
        length = evaluate_formula(
            formula, lengths, lambda op, args: self(ON_LENGTHS[op], *args), lambda number: self.constant(int(number))
        )
        return length if isinstance(formula, str) else self("imax", length, 0)

    def lengths(self, operation: ArrayOperation, args: Sequence[Node], shape: Shaper | None = None) -> dict[str, Node]:
        """The lengths that an operation names. An int operand stands for one only if it is not negative."""
        found = operation.lengths(args, shape or self.shape)
        return {name: self("imax", n, 0) if operation.sources[name][1] is None else n for name, n in found.items()}

    def _shortcut(self, op: str, args: tuple[Node, ...]) -> Node | None:
        """A simpler term for an operation on indices or truth values, if there is one."""
        a, b = args[0], args[-1]
        if op in ("iadd", "imul", "both", "either", "imin", "imax") and a.is_constant:
            return self(op, b, a)
        match op, b.data if b.is_constant else None:
            case ("iadd", 0) | ("imul" | "idiv", 1) | ("both", True) | ("either", False):
                return a
            case "imin", int(bound) if bound == LARGEST_INT:
                return a
            case ("imul", 0) | ("both", False) | ("either", True):
                return b
            case "isub", int(amount) if amount > -(2**63):
                return self("iadd", a, -amount)
            case "iadd", int() if a.op == "iadd" and a.args[1].is_constant:
                return self("iadd", a.args[0], self("iadd", a.args[1], b))
            case "stretch", int(length):
                return self.constant(0) if length == 1 else a
            case "negate", None if a.op == "negate":
                return a.args[0]
            case "imin" | "imax" | "both" | "either", None if a is b:
                return a
            case "eq" | "le" | "ne" | "lt", None if a is b and a.type is not REAL:
                return self.constant(op in ("eq", "le"))
            case "reshape", _ if a.op == "reshape":
                return self("reshape", a.args[0], *args[1:])
            case "select", _:
                return self._choice(*args)
            case "require", _ if args[1].is_constant and args[1].data:
                return a
        return None

    def _choice(self, condition: Node, a: Node, b: Node) -> Node | None:
        if condition.is_constant or a is b:
            return a if condition.data else b
        if condition.op == "negate":
            return self("select", condition.args[0], b, a)
        if a.type is BOOL and a.is_constant:
            return self("either", condition, b) if a.data else self("both", self("negate", condition), b)
        if b.type is BOOL and b.is_constant:
            return self("either", self("negate", condition), a) if b.data else self("both", condition, a)
        return None


def is_placeholder(node: Node) -> bool:
    """Whether it is an array from `Builder.placeholder`. Those alone are blank with a constant of one."""
    return node.op == "blank" and bool(node.args[1].data) and all(n.is_constant and not n.data for n in node.args[2:])


def result_type(op: str, args: Sequence[Node]) -> Type:
    """The type of a core operation."""
    result = CORE[op].result
    if result is not None:
        return args[result].type if isinstance(result, int) else result
    if op in ALLOCATIONS:
        return Buffer(args[1].element, 1 if op == "tape" else len(args) - 2, bool(args[0].data))
    return Buffer(REAL, len(args) - 1) if op == "reshape" else args[0].element
