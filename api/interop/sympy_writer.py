"""`to_sympy`: terms as SymPy's expressions.

The function is compiled to a term for example arguments, and the reference interpreter runs that term on symbols. Loops
are thereby unrolled, and a branch on a symbol becomes a `Piecewise`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from satgrad.compiled import Compiled
from satgrad.frontend.boundary.trees import Path, is_real, leaves, replaced
from satgrad.rules.check.counterparts import counterpart, real_number
from satgrad.terms.array_values import by_formula
from satgrad.terms.formulas import evaluate_formula
from satgrad.terms.interpret import Run
from satgrad.terms.operations import CORE
from satgrad.terms.program import TOP, Node, Region
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.types import REAL


def _is_truth(x: Any) -> bool:
    """SymPy counts a symbol as a truth value too."""
    return isinstance(x, bool | sympy.logic.boolalg.Boolean) and not isinstance(x, sympy.Symbol)


def _choice(condition: Any, a: Any, b: Any) -> Any:
    if a is b or _is_known(condition):
        return a if a is b or condition else b
    if _is_truth(b):
        return (sympy.sympify(condition) & a) | (sympy.Not(condition) & b)
    holds, fails = (getattr(test, "canonical", test) for test in (sympy.sympify(condition), sympy.Not(condition)))
    a = sympy.sympify(a).xreplace({holds: sympy.true, fails: sympy.false})
    b = sympy.sympify(b).xreplace({holds: sympy.false, fails: sympy.true})
    if a.is_Mul and b.is_Mul and sympy.powsimp(a) == sympy.powsimp(b):  # One formula, arranged against overflow.
        return a
    return sympy.Piecewise((a, holds), (b, True))


def _on_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: np.array(function(*map(sympy.Matrix, arrays)), dtype=object)[()]


def _on_stacks(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *stacks: np.array(list(map(function, *stacks)), dtype=object)


def _log_abs_gamma(x: Any) -> Any:
    """SymPy's `loggamma` is complex below zero."""
    return sympy.Piecewise((sympy.loggamma(x), x > 0), (sympy.log(abs(sympy.gamma(x))), True))


def _relative_entropy(x: Any, y: Any) -> Any:
    return sympy.Piecewise((x * sympy.log(x / y), (x > 0) & (y > 0)), (0, sympy.Eq(x, 0) & (y >= 0)), (sympy.oo, True))


def _nearest_even(x: Any) -> Any:
    raised = x + sympy.S.Half
    return sympy.floor(raised) - sympy.Piecewise((1, sympy.Eq(sympy.Mod(raised, 2), 1)), (0, True))


# Operations whose definitions, made for floating point, hide what SymPy would call them, and those whose special cases
# the rule checker's counterparts leave out.
NATURAL: dict[str, Callable[..., Any]] = {
    "chain": operator.mul,
    "isfinite": lambda x: x not in (sympy.oo, -sympy.oo, sympy.nan),
    "isinf": lambda x: x in (sympy.oo, -sympy.oo),
    "sign": sympy.sign,
    "heaviside": sympy.Heaviside,
    "mod": sympy.Mod,
    "floor_divide": lambda a, b: sympy.floor(a / b),
    "maximum": sympy.Max,
    "fmax": sympy.Max,
    "minimum": sympy.Min,
    "fmin": sympy.Min,
    "copysign": lambda x, s: abs(x) * sympy.Piecewise((-1, s < 0), (1, True)),
    "rint": _nearest_even,
    "lgamma": _log_abs_gamma,
    "gammaln": _log_abs_gamma,
    "loggamma": sympy.loggamma,
    "gammainc": lambda s, x: sympy.Piecewise((1, sympy.Eq(s, 0)), (sympy.lowergamma(s, x) / sympy.gamma(s), True)),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y) - x + y,
    "iv": sympy.besseli,
    "sinc": lambda x: sympy.sinc(sympy.pi * x),
    "logistic": lambda x: 1 / (1 + sympy.exp(-x)),
    "logistic_density": lambda x: sympy.exp(-x) / (1 + sympy.exp(-x)) ** 2,
    "sech_squared": lambda x: 1 - sympy.tanh(x) ** 2,
    "lorentzian": lambda x: 1 / (1 + x**2),
    "inversion": lambda x, y: x / (x**2 + y**2),
    "direction": lambda x, y: x / sympy.sqrt(x**2 + y**2),
}
_CORE: dict[str, Callable[..., Any]] = {
    **{"lt": sympy.Lt, "le": sympy.Le, "eq": sympy.Eq, "ne": sympy.Ne},
    **{"both": sympy.And, "either": sympy.Or, "negate": sympy.Not, "select": _choice},
    **{"iadd": operator.add, "isub": operator.sub, "imul": operator.mul},
    **{"imin": sympy.Min, "imax": sympy.Max, "sum_fits": lambda *_: True, "product_fits": lambda *_: True},
    "real": lambda x: _choice(x, 1, 0) if _is_truth(x) else x,
    "integer": lambda x: _choice(x, 1, 0) if _is_truth(x) else _truncated(x),
    "det": _on_matrices(sympy.Matrix.det),
    "det_sign": _on_matrices(lambda a: sympy.sign(a.det())),
    "log_det": _on_matrices(lambda a: sympy.log(abs(a.det()))),
    "cofactors": _on_matrices(sympy.Matrix.cofactor_matrix),
    "inverse": _on_matrices(sympy.Matrix.inv),
    "solve": _on_matrices(sympy.Matrix.solve),
    "lu": lambda a: a,  # SymPy's solutions need no factors.
    "solve_by_factors": lambda factors, side, absorbs, a, b: _on_matrices(sympy.Matrix.solve)(a, b),
}
_STACKED = ("det", "det_sign", "log_det", "cofactors", "inverse", "solve", "lu")
_CORE |= {f"stacked_{op}": _on_stacks(_CORE[op]) for op in _STACKED}
_CORE["stacked_solve_by_factors"] = lambda factors, side, a, b: _CORE["stacked_solve"](a, b)
_OF_FLOATS = ("spacing", "ulp")  # Over the reals they would be zero.
_BOOKKEEPING = (
    "const",
    "parameter",
    "site",
    "tuple",
    "field",
    "dim",
    "add_arrays",
    "reshape",
    "pinned",
    "join",
    "require",
)


def _truncated(x: Any) -> Any:
    return x if x.is_integer else sympy.sign(x) * sympy.floor(abs(x))


def _exact(x: Any) -> Any:
    """A float as the short fraction or the constant that it stands for, if there is one. The same for an array."""
    if not is_real(x):
        return x
    if isinstance(x, np.ndarray):
        return np.frompyfunc(_exact, 1, 1)(x)
    number = sympy.nan if math.isnan(x) else sympy.E if x == math.e else real_number(float(x), sympy)
    return sympy.Float(repr(float(x))) if number.is_Rational and number.q > 10**6 else number


def _is_known(value: Any) -> bool:
    return not isinstance(value, sympy.Basic) or value.is_Integer or value in (sympy.true, sympy.false)


class _SymbolicRun(Run):
    """Reals are expressions. So are those ints and truth values that depend on them."""

    undecided = 0  # How many of the branches around this point may or may not be taken.

    def region(self, region: Region) -> None:
        values, slots = self.values, self.schedule.slots[region]
        if _is_known(condition := values[region.control]):
            return super().region(region)
        if region.is_loop:
            raise _endless(region)
        values.update((slot.carry, values[slot.initial]) for slot in slots)
        self.undecided += 1
        self.block(region)
        self.undecided -= 1
        for slot in slots:
            a, b = values[slot.next], values[slot.initial]
            if isinstance(a, np.ndarray) and a.shape != b.shape:
                values[slot.out] = a if a.size else b  # An empty array stands in until the first assignment.
                if a.size and b.size:
                    raise UnsupportedError("a shape depends on a symbol", "keep to one shape", region.position)
            else:
                choose = functools.partial(_choice, condition)
                values[slot.out] = np.frompyfunc(choose, 2, 1)(a, b) if isinstance(a, np.ndarray) else choose(a, b)
        return None

    def block(self, region: Region) -> None:
        super().block(region)
        if region.proceed and not _is_known(self.values[region.proceed]):
            raise _endless(region)

    def value(self, node: Node, args: list[Any]) -> Any:
        args = [_typed(arg, x) for arg, x in zip(node.args, args, strict=True)]
        numbers = [x for arg, x in zip(node.args, args, strict=True) if arg.type is not REAL]
        match node.op:
            case "require" if self.undecided or not _is_known(args[1]):
                return None
            case "full" | "blank" | "tape" | "reserve" if all(map(_is_known, numbers)):
                return super().value(node, args).astype(object)
            case "load" if all(map(_is_known, numbers)):
                buffer, *index = args
                return _typed(node, buffer[*index] if all(map(operator.lt, index, buffer.shape)) else 0)
            case "store" | "add_at" if all(map(_is_known, args[2:])):
                return super().value(node, args)
            case op if op in _BOOKKEEPING:
                return _exact(super().value(node, args))
            case "copysign" if node.args[1].is_constant:  # SymPy's zero has no sign.
                return abs(args[0]) * int(math.copysign(1, node.args[1].value))
            case "checkpointed" | "trusted":
                return args[0]
        try:
            if node.operation and node.operation.entry is not None:
                return _typed(node, by_formula(node.operation, args, self._on_entries, object))
            return _typed(node, self.applied(node.op, args))
        except UnsupportedError as error:
            error.position = node.position
            raise

    def _on_entries(self, op: str, args: list[Any]) -> Any:
        return self.applied(op, [x if isinstance(x, bool) else sympy.sympify(_exact(x)) for x in args])

    def applied(self, op: str, args: list[Any]) -> Any:
        if op in CORE and (evaluate := CORE[op].evaluate) and not any(isinstance(x, sympy.Basic) for x in args):
            return evaluate(*args)
        function, primitive = NATURAL.get(op) or _CORE.get(op), self.primitives.get(op)
        name = op if primitive is None or primitive.host is None else primitive.host.rpartition(".")[2]
        function = function or NATURAL.get(name)  # A user's primitive may have the host function of a built-in one.
        if name in _OF_FLOATS:
            primitive = None
        if function is None and primitive and primitive.definition is not None:
            values = dict(zip(primitive.parameters, args, strict=True))
            return evaluate_formula(primitive.definition, values, self.applied, _exact)
        if function is None and primitive:
            function = counterpart(primitive, sympy)
        if function is None:
            what = {"call": "a recursion", "load": "an index that depends on a symbol"}.get(op, f"the operation `{op}`")
            raise UnsupportedError(f"SymPy has no expression for {what}", "give `to_sympy` the part without it")
        return function(*args)


def _typed(node: Node, value: Any) -> Any:
    """A real as SymPy's, and an int or a truth value as Python's if it is known."""
    if node.type is REAL:
        return sympy.sympify(_exact(value), strict=True)
    if isinstance(value, sympy.Basic) and _is_known(value):
        return int(value) if value.is_Integer else bool(value)
    return value


def _endless(loop: Region) -> UnsupportedError:
    cause = "the number of this loop's iterations depends on a symbol"
    return UnsupportedError(cause, "give it a fixed number, or give `to_sympy` its body", loop.position)


def _symbolic(name: str, example: Any) -> Any:
    """The expression or the array of them that an example stands for. None if it is a constant."""
    if isinstance(example, sympy.MatrixBase | sympy.NDimArray):
        array = np.array(example.tolist(), dtype=object)
        return array[:, 0] if isinstance(example, sympy.MatrixBase) and example.cols == 1 else array
    if isinstance(example, sympy.Expr) or (isinstance(example, np.ndarray) and example.dtype == object):
        return example
    if is_real(example):
        return sympy.symarray(name, np.shape(example)) if np.ndim(example) else sympy.Symbol(name)
    return None


def _name(function: Callable[..., Any], path: Path) -> str:
    try:
        parameters = declared_signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except ValueError:
        names = []
    return "_".join(map(str, [names[path[0]] if path[0] < len(names) else f"x{path[0]}", *path[1:]]))


def expression_of(function: Compiled, example: tuple[Any, ...]) -> Any:
    symbols = {path: x for path, leaf in leaves(example) if (x := _symbolic(_name(function, path), leaf)) is not None}
    placeholders = {path: np.ones(np.shape(x))[()] for path, x in symbols.items()}
    specialisation, inputs = function._specialised(*replaced(example, placeholders))
    meanings = {id(placeholders[path]): x for path, x in symbols.items()}
    inputs.leaves[:] = [meanings.pop(id(leaf), leaf) for leaf in inputs.leaves]
    if meanings:
        raise TypeError("a long list cannot hold symbols; pass an array or a tuple")

    traced, pipeline = specialisation.trace, specialisation.pipeline.as_written()
    run = _SymbolicRun(pipeline.term, inputs.leaves, pipeline.engine.primitives, traced.faults)
    run.block(TOP)
    result = traced.make_result(run.values[pipeline.term.result][1], inputs)
    arrays = {path: _exact(x) for path, x in leaves(result) if isinstance(x, np.ndarray)}
    return replaced(result, {path: (sympy.Array if x.ndim > 2 else sympy.Matrix)(x) for path, x in arrays.items()})
