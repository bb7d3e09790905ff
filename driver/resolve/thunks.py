"""Translating between a function's custom derivatives and the rules that choose among them.

`question` describes the witnesses of a bundle to `witnesses.rules`. The answer is a *thunk*: a small expression that
calls one witness, perhaps transposed, with zeros for the inputs that it covers and the call does not need. `Thunk`
turns that expression into a function.
"""

from __future__ import annotations

from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Derivative, Leaves, Unusable, Witness, leaf_places, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.trees import Tree, subset
from satgrad.terms.types import Buffer, Type

FROM_BODY = ("from_body",)


def question(bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> Tree:
    """The question whose answer is the linear map from some arguments to some results, applied to its inputs."""
    parameters, results = map(len, signature(bundle))

    def indices(xs: Leaves, ys: Leaves) -> Tree:
        return "indices", subset(set(xs), parameters), subset(set(ys), results)

    def described(order: int, witness: Witness) -> Tree:
        # A mere declaration comes after every witness that has an entry.
        priority = float(order if witness.jvp or witness.vjp else order + len(bundle.witnesses))
        entries = (("entry", 2 * order + k) if f else ("hole",) for k, f in enumerate((witness.jvp, witness.vjp)))
        covered = subset(witness.parameters, len(bundle.names)), indices(witness.active, witness.seeded)
        return "witness", priority, *covered, ("differentiable", ("hole",), *entries)

    witnesses = [described(order, witness) for order, witness in enumerate(bundle.witnesses)]
    found = ("vjp_of" if reverse else "jvp_of"), ("lookup", indices(active, seeded), witnesses)
    return "apply", found, [("argument", index) for index in range(len(seeded if reverse else active))]


class Thunk:
    """Its `function` takes the bundle's leaves and the map's inputs, and gives its results and the map's outputs."""

    def __init__(self, bundle: Bundle, inputs: tuple[Type, ...], outputs: Tree, primitives: Primitives) -> None:
        self.bundle, self.build = bundle, Builder(primitives)
        parameters, self.results = signature(bundle)
        self._zeros: dict[Node, Node] = {}
        nodes = self.build.parameters(parameters + inputs)
        self.primals, self.inputs = nodes[: len(parameters)], nodes[len(parameters) :]
        linear = [self._term(output) for output in outputs]
        call = linear[0].args[0]
        results = [self.build.field(call, index) for index in range(len(self.results))]
        self.function = Function(bundle.original.name, parameters + inputs, self.build.pack(results + linear))

    def _term(self, tree: Tree) -> Node:
        build = self.build
        match tree:
            case "argument", int(index):
                return self.inputs[index]
            case "zero_like", ("piece", ("primal_arguments",), int(index)):
                return self._zero(self.primals[index])
            case "zero_like", ("piece", ("primal_results",), int(index)):
                return self._zero(self._result(index))
            case "leaf_of", ("direct", entry, inputs), int(index):
                return build.field(self._call(entry, list(map(self._term, inputs))), len(self.results) + index)
        raise AssertionError(tree)

    def _zero(self, like: Node) -> Node:
        build = self.build
        if not isinstance(like.type, Buffer):
            return build("zero")
        if like not in self._zeros:
            self._zeros[like] = build("full", build.site(TOP), build("zero"), *build.shape(like))
        return self._zeros[like]

    def _result(self, index: int) -> Node:
        """A leaf of the function's own result. Only its shape is used, so most of this call is dead code."""
        return self.build.field(self.build.call(self.bundle.original, self.primals), index)

    def _call(self, entry: Tree, inputs: list[Node]) -> Node:
        is_transposed = entry[0] == "transposed"
        order, is_vjp = divmod((entry[1] if is_transposed else entry)[1], 2)
        witness = self.bundle.witnesses[order]
        function = witness.vjp if is_vjp else witness.jvp
        assert function
        if isinstance(function, Unusable) and function.error:
            raise function.error
        callee: Function | Derivative = function
        if is_transposed:
            # A linear map's transpose is its pullback at any point, such as zero.
            primals = map(self._result, witness.seeded) if is_vjp else (self.primals[k] for k in witness.active)
            inputs = [*map(self._zero, primals), *inputs]
            linear = tuple(leaf_places(function.parameters)[len(self.primals) :])
            callee = Derivative(function, True, linear, witness.position, trusts_calls=True)
        return self.build.call(callee, [*self.primals, *inputs])
