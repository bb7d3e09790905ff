"""`from_sympy`: SymPy's expressions as Python functions.

An expression is printed as the source of a NumPy function, which satgrad then compiles like any other. SymPy's own
printer does most of that, and is overridden where its text would lose digits, overflow or have another domain.
"""

from __future__ import annotations

import ast
import functools
import keyword
import math
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.special
import sympy
from sympy.printing.numpy import SciPyPrinter

from satgrad.frontend.source.session import define
from satgrad.terms.support.errors import UnsupportedError, suggestion

_MODULES = {"math": math, "numpy": np, "scipy": scipy}
_RESERVED = (*_MODULES, "abs", "int", "range", "sum")
_BINDERS = sympy.Sum, sympy.Product, sympy.Integral  # Each has variables of its own.
_UNEVALUATED = sympy.Derivative, sympy.Subs
# For the functions that SymPy's printer lacks, or writes in a form that overflows, cancels or has another domain.
_FORMS = {
    sympy.coth: "1 / numpy.tanh({0})",
    sympy.csch: "1 / numpy.sinh({0})",
    sympy.sech: "1 / numpy.cosh({0})",
    sympy.acoth: "numpy.arctanh(numpy.divide(1, {0}))",
    sympy.acsch: "numpy.arcsinh(numpy.divide(1, {0}))",
    sympy.asech: "numpy.arccosh(numpy.divide(1, {0}))",
    sympy.erfinv: "scipy.special.erfinv({0})",
    sympy.erfcinv: "scipy.special.erfcinv({0})",
    sympy.factorial: "scipy.special.gamma({0} + 1)",
    sympy.loggamma: "scipy.special.loggamma({0})",
    sympy.Heaviside: "numpy.heaviside({0}, {1})",
    sympy.KroneckerDelta: "numpy.where({0} == {1}, 1.0, 0.0)",
    # An operand that is complex in SymPy is NaN here, and must stay so.
    sympy.re: "{0}",
    sympy.im: "0.0 * abs({0})",
    sympy.conjugate: "{0}",
    sympy.arg: "numpy.arctan2(0.0, {0})",
    # SciPy's is NaN where the upper operand is a negative integer.
    sympy.binomial: "numpy.where(({0} < 0) & ({0} % 1 == 0) & ({1} % 1 == 0), "
    "(1 - 2 * ({1} % 2)) * scipy.special.binom({1} - {0} - 1, {1}) * ({1} >= 0), scipy.special.binom({0}, {1}))",
}


def _enclosed(text: str) -> str:
    """The text as an operand of anything."""
    is_atom = isinstance(ast.parse(text, mode="eval").body, ast.Call | ast.Name | ast.Attribute | ast.Constant)
    return text if is_atom else f"({text})"


class _Printer(SciPyPrinter):  # type: ignore[misc]
    """Keeps every digit, and says everything in elementwise functions."""

    def _print(self, expr: Any, **settings: Any) -> Any:
        is_long_fraction = isinstance(expr, sympy.Rational) and max(abs(expr.p), expr.q) > 2**53
        if isinstance(expr, sympy.Float | sympy.NumberSymbol) or is_long_fraction:
            return repr(float(expr)).replace("inf", "numpy.inf")
        if expr is sympy.I or expr is sympy.zoo:
            raise UnsupportedError("the expression is complex", "split it with `.as_real_imag()`")
        if isinstance(expr, _UNEVALUATED):  # SymPy could not evaluate it.
            raise NotImplementedError
        if not isinstance(expr, sympy.Basic) or expr.is_Atom or expr.is_Add or expr.is_Mul or expr.is_Pow:
            return super()._print(expr, **settings)
        # SymPy takes a function for an atom, though it may print one as a sum or a product.
        if isinstance(expr, sympy.binomial) and expr.args[1].is_Integer and 0 <= expr.args[1] <= 30:
            top, count = expr.args  # As a polynomial, it has slopes at its zeros too.
            return _enclosed(self._print(sympy.Mul(*(top - k for k in range(count)), 1 / sympy.factorial(count))))
        if isinstance(expr, sympy.log) and len(expr.args) == 2:
            return _enclosed(self._print(sympy.log(expr.args[0]) / sympy.log(expr.args[1])))
        if expr.func in _FORMS:
            return _enclosed(_FORMS[expr.func].format(*(_enclosed(self._print(arg)) for arg in expr.args)))
        return _enclosed(super()._print(expr, **settings))

    def _over_range(self, function: str, inverse: str, expr: Any) -> str:
        """The source of a sum or a product. As in SymPy, a backward range undoes the terms between its ends."""
        text = self._print(expr.function)
        for index, *ends in expr.limits:
            if len(ends) < 2 or any(end.is_infinite for end in ends):
                raise NotImplementedError
            low, high = (_enclosed(self._print(end)) for end in ends)
            count = ends[1] + 1 - ends[0]
            if count.is_Integer and count >= 0:
                text = f"{function}({text} for {index} in {low} + numpy.arange({count}.0))"
                continue
            size = _enclosed(self._print(count))
            indices = f"numpy.minimum({low}, {high} + 1) + numpy.arange(int(abs({size}))) * 1.0"
            whole = f"numpy.where({size} % 1 != 0, numpy.nan, numpy.where({size} < 0, -1.0, 1.0))"
            text = inverse.format(f"{function}({text} for {index} in {indices})", whole)
        return str(text)

    _print_Sum = functools.partialmethod(_over_range, "sum", "{0} * {1}")
    _print_Product = functools.partialmethod(_over_range, "math.prod", "{0} ** {1} * abs({1})")

    def _folded(self, function: str, expr: Any) -> str:
        return str(functools.reduce(lambda a, b: f"numpy.{function}({a}, {b})", map(self._print, expr.args)))

    _print_Max = functools.partialmethod(_folded, "maximum")
    _print_Min = functools.partialmethod(_folded, "minimum")
    _print_And = functools.partialmethod(_folded, "logical_and")
    _print_Or = functools.partialmethod(_folded, "logical_or")

    def _print_Piecewise(self, expr: Any) -> str:
        text = "numpy.nan"
        for value, condition in reversed(expr.args):
            piece = self._print(value)
            text = piece if condition is sympy.true else f"numpy.where({self._print(condition)}, {piece}, {text})"
        return text


def _text(expr: Any) -> str:
    try:
        return str(_Printer({"strict": True}).doprint(expr))
    except NotImplementedError:
        cause = f"some part of `{expr}` has no counterpart in NumPy or SciPy"
        raise UnsupportedError(cause, "take it out with `.doit()`, `.rewrite()` or `.subs()`") from None


def function_of(expr: Any, symbols: Any) -> Callable[..., Any]:
    parameters = [symbols] if isinstance(symbols, sympy.Symbol) else _ordered(symbols)
    groups = [[given] if isinstance(given, sympy.Symbol) else _ordered(given) for given in parameters]
    flat = [symbol for group in groups for symbol in group]
    if not all(isinstance(symbol, sympy.Symbol) for symbol in flat) or len(set(flat)) < len(flat):
        raise TypeError(f"the parameters must be distinct SymPy symbols, not {flat}")
    array = np.array(expr.tolist() if hasattr(expr, "tolist") else expr, dtype=object)
    if any(isinstance(item, str) for item in array.flat):
        raise TypeError("from_sympy needs an expression, not text; `sympy.sympify` makes one")
    items = [sympy.sympify(item, strict=True) for item in array.flat]
    items = [item.replace(lambda e: isinstance(e, _UNEVALUATED), lambda e: e.doit(deep=False)) for item in items]
    for symbol in sorted(sympy.Tuple(*items).free_symbols - set(flat), key=str):
        remedy = suggestion(str(symbol), map(str, flat), "add it")
        remedy = "the one given has other assumptions" if str(symbol) in map(str, flat) else remedy
        raise TypeError(f"the expression has `{symbol}`, which is not among the symbols; {remedy}")

    names = _names(flat)
    signature, lines = [], []
    for k, (given, group) in enumerate(zip(parameters, groups, strict=True)):
        signature.append(names[given] if isinstance(given, sympy.Symbol) else f"_vector{k}")
        targets = ", ".join(names[symbol] for symbol in group) + "," * (not isinstance(given, sympy.Symbol))
        lines.append(f"{targets} = numpy.asarray({signature[-1]}) * 1.0")  # NumPy's floats never raise.
    renamed = {symbol: sympy.Symbol(name, **symbol.assumptions0) for symbol, name in names.items()}
    shared, results = _shared_parts([_with_bound_names(item).xreplace(renamed) for item in items])
    lines += [f"{symbol} = {_text(value)}" for symbol, value in shared]
    texts = [f"1.0 * ({_text(item)})" if item.is_number else _text(item) for item in results]
    result = f"numpy.array([{', '.join(texts)}]).reshape({array.shape})" if array.ndim else texts[0]
    source = "\n    ".join([f"def expression({', '.join(signature)}):", *lines, f"return {result}\n"])
    return define(source, "from_sympy", _MODULES)


def _with_bound_names(expr: Any, depth: int = 0) -> Any:
    """The variables of sums, products and integrals get names that no parameter has."""
    if not expr.has(*_BINDERS):
        return expr
    if not isinstance(expr, _BINDERS):
        return expr.func(*(_with_bound_names(arg, depth) for arg in expr.args))
    *inner, (index, *ends) = expr.limits
    if not ends:
        return expr
    own = sympy.Symbol(f"_index{depth}", **index.assumptions0)
    body = _with_bound_names(expr.func(expr.function, *inner) if inner else expr.function, depth + 1)
    return expr.func(body.xreplace({index: own}), (own, *(_with_bound_names(end, depth + 1) for end in ends)))


def _shared_parts(items: list[Any]) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """The common subexpressions and the results. `sympy.cse` alone would lift a part out of a sum that binds it."""
    wholes: dict[Any, Any] = {}
    for item in items:
        for part in (walk := sympy.preorder_traversal(item)):
            if isinstance(part, _BINDERS):
                wholes.setdefault(part, sympy.Symbol(f"_whole{len(wholes)}"))
                walk.skip()
    shared, results = sympy.cse([item.xreplace(wholes) for item in items], sympy.numbered_symbols("_shared"))
    return [*((symbol, part) for part, symbol in wholes.items()), *shared], results


def _ordered(symbols: Any) -> list[Any]:
    if isinstance(symbols, str | set | frozenset) or not (isinstance(symbols, Iterable | sympy.MatrixBase)):
        raise TypeError(f"the symbols must be SymPy's, in a list or a tuple, not a {type(symbols).__name__}")
    return list(symbols)


def _names(symbols: list[Any]) -> dict[Any, str]:
    """A symbol keeps its name if Python can take it and nothing else has it."""
    names: dict[Any, str] = {}
    for k, symbol in enumerate(symbols):
        name = unicodedata.normalize("NFKC", symbol.name)
        is_taken = keyword.iskeyword(name) or name in (*_RESERVED, *names.values()) or name[:1] == "_"
        names[symbol] = name if name.isidentifier() and not is_taken else f"_symbol{k}"
    return names
