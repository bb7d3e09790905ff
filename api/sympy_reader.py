"""SymPy's expressions as Python functions."""

from __future__ import annotations

import functools
import keyword
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.special
import sympy
from sympy.printing.numpy import SciPyPrinter

from satgrad.frontend.session import define
from satgrad.terms.errors import UnsupportedError, suggestion

_MODULES = {"numpy": np, "scipy": scipy}


class _Printer(SciPyPrinter):  # type: ignore[misc]
    """Keeps every digit, and says everything in elementwise functions."""

    def _print(self, expr: Any, **settings: Any) -> Any:
        if isinstance(expr, sympy.Float | sympy.NumberSymbol) or (
            isinstance(expr, sympy.Integer) and abs(expr) > 2**53
        ):
            return repr(float(expr)).replace("inf", "numpy.inf")
        if expr is sympy.I or expr is sympy.zoo:
            raise UnsupportedError("the expression is complex", "split it with `.as_real_imag()`")
        return super()._print(expr, **settings)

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

    def _print_factorial(self, expr: Any) -> str:
        return f"scipy.special.gamma({self._print(expr.args[0] + 1)})"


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
    for symbol in sorted(sympy.Tuple(*items).free_symbols - set(flat), key=str):
        is_twin = str(symbol) in map(str, flat)
        remedy = "the one given has other assumptions" if is_twin else suggestion(str(symbol), map(str, flat), "add it")
        raise TypeError(f"the expression has `{symbol}`, which is not among the symbols; {remedy}")

    names = _names(flat)
    signature, lines = [], []
    for k, (given, group) in enumerate(zip(parameters, groups, strict=True)):
        signature.append(names[given] if isinstance(given, sympy.Symbol) else f"_vector{k}")
        targets = ", ".join(names[symbol] for symbol in group) + "," * (not isinstance(given, sympy.Symbol))
        lines.append(f"{targets} = numpy.asarray({signature[-1]}) * 1.0")  # NumPy's floats never raise.
    renamed = {symbol: sympy.Symbol(name, **symbol.assumptions0) for symbol, name in names.items()}
    shared, results = sympy.cse([item.xreplace(renamed) for item in items], sympy.numbered_symbols("_shared"))
    lines += [f"{symbol} = {_text(value)}" for symbol, value in shared]
    texts = [f"1.0 * ({_text(item)})" if item.is_number else _text(item) for item in results]
    result = f"numpy.array([{', '.join(texts)}]).reshape({array.shape})" if array.ndim else texts[0]
    source = "\n    ".join([f"def expression({', '.join(signature)}):", *lines, f"return {result}\n"])
    return define(source, "from_sympy", _MODULES)


def _ordered(symbols: Any) -> list[Any]:
    if isinstance(symbols, str | set | frozenset) or not (isinstance(symbols, Iterable | sympy.MatrixBase)):
        raise TypeError(f"the symbols must be SymPy's, in a list or a tuple, not a {type(symbols).__name__}")
    return list(symbols)


def _names(symbols: list[Any]) -> dict[Any, str]:
    """A symbol keeps its name if Python can take it and nothing else has it."""
    names: dict[Any, str] = {}
    for k, symbol in enumerate(symbols):
        name = unicodedata.normalize("NFKC", symbol.name)
        is_taken = keyword.iskeyword(name) or name in (*_MODULES, "abs", "range", *names.values()) or name[:1] == "_"
        names[symbol] = name if name.isidentifier() and not is_taken else f"_symbol{k}"
    return names
