"""Making a function of the thunk that the rules derive from a bundle's witnesses."""

from __future__ import annotations

from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Derivative, Leaves, Unusable, leaf_places, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.trees import Tree, subset
from satgrad.terms.types import Buffer, Product, Type

FROM_BODY = ("from_body",)


def question(bundle: Bundle, reverse: bool, active: Leaves, seeded: Leaves) -> Tree:
    """Asks for the linear map at some indices, applied to its inputs."""
    parameters, results = map(len, signature(bundle))

    def indices(xs: Leaves, ys: Leaves) -> Tree:
        return "indices", subset(set(xs), parameters), subset(set(ys), results)

    witnesses = [
        (
            "witness",
            float(order if witness.jvp or witness.vjp else order + len(bundle.witnesses)),  # A mere declaration yields.
            subset(witness.parameters, len(bundle.names)),
            indices(witness.active, witness.seeded),
            (
                "differentiable",
                ("hole",),
                *(("entry", 2 * order + k) if f else ("hole",) for k, f in enumerate(witness[3:5])),
            ),
        )
        for order, witness in enumerate(bundle.witnesses)
    ]
    found = ("vjp_of" if reverse else "jvp_of"), ("lookup", indices(active, seeded), witnesses)
    return "apply", found, [("argument", index) for index in range(len(seeded if reverse else active))]


class Thunk:
    """Takes the bundle's leaves and then the map's inputs; gives its results and then the map's outputs."""

    def __init__(self, bundle: Bundle, inputs: tuple[Type, ...], outputs: Tree, primitives: Primitives) -> None:
        self.bundle, self.build = bundle, Builder(primitives)
        parameters, self.results = signature(bundle)
        self._zeros: dict[Node, Node] = {}
        nodes = [self.build.parameter(Place(index), type) for index, type in enumerate(parameters + inputs)]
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
        build, type = self.build, like.type
        if not isinstance(type, Buffer):
            return build("zero")
        if like not in self._zeros:
            shape = (build("dim", like, axis) for axis in range(type.rank))
            self._zeros[like] = build("full", build.site(TOP), build("zero"), *shape)
        return self._zeros[like]

    def _result(self, index: int) -> Node:
        """Only its shape is ever used, so this call is mostly dead."""
        return self.build.field(
            self.build.node("call", tuple(self.primals), Product(self.results), self.bundle.original), index
        )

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
            callee = Derivative(
                function, True, tuple(leaf_places(function.parameters)[len(self.primals) :]), witness.position, True
            )
        return self.build.node("call", (*self.primals, *inputs), Product(signature(callee)[1]), callee)
