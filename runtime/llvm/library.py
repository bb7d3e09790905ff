"""The operators, and the functions of Python, `math` and NumPy, that a kernel may use.

Each maps to an instruction or an intrinsic of LLVM, or to a function of the C library. Any other ufunc of doubles is
run by NumPy's own inner loop, on one element.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import BIT, DOUBLE, FLOAT, INT64
from satgrad.runtime.ir.values import BYTE, INT32, NUMBERS, POINTER, VOID, Array, Untranslatable, Value
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.system.layout import UFUNC_DATA, UFUNC_LOOPS

Emitter = Callable[..., Value]
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_BITWISE = {ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"}
_RELATIONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
# By NumPy's names.
_IN_LLVM = {name: name for name in ("ceil", "copysign", "cos", "exp", "exp2", "fabs", "floor", "log", "log10", "log2")}
_IN_LLVM |= {"power": "pow", "rint": "rint", "sin": "sin", "sqrt": "sqrt", "trunc": "trunc"}
_IN_C = {name: name for name in ("cbrt", "cosh", "expm1", "fmod", "hypot", "log1p", "nextafter", "sinh", "tan", "tanh")}
_IN_C |= {f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")}


def operate(code: Memory, operator: type, a: Value, b: Value) -> Value:
    if operator in _BITWISE:
        return getattr(code, _BITWISE[operator])(*code.promoted(a, b))
    a, b = code.promoted(a, b, at_least=DOUBLE if operator in (ast.Div, ast.Pow) else INT64)
    if operator in _ARITHMETIC:
        return getattr(code, "f" * (a.type == DOUBLE) + _ARITHMETIC[operator])(a, b)
    if operator in (ast.Div, ast.Pow):
        return code.fdiv(a, b) if operator is ast.Div else _pure("llvm.pow.f64", code, a, b)
    if operator in (ast.LShift, ast.RShift):
        return (code.shl if operator is ast.LShift else code.ashr)(a, code.and_(b, INT64(63)))
    if operator not in (ast.FloorDiv, ast.Mod):
        raise Untranslatable(f"the operator {operator.__name__}")
    is_quotient = operator is ast.FloorDiv
    if a.type == DOUBLE:
        return _by_numpy(np.floor_divide if is_quotient else np.remainder, code, a, b)
    return _floor_division(code, a, b)[0 if is_quotient else 1]


def _floor_division(code: Memory, a: Any, b: Any) -> tuple[Any, Any]:
    """The quotient and remainder as NumPy has them. The processor would trap on 0, and on the least int over -1."""
    is_trivial = code.icmp_unsigned("<=", code.add(b, INT64(1)), INT64(1))
    divisor = code.select(is_trivial, INT64(1), b)
    quotient, rest = code.sdiv(a, divisor), code.srem(a, divisor)
    is_above = code.and_(code.converted(rest, BIT), code.icmp_signed("<", code.xor(rest, divisor), INT64(0)))
    quotient = code.select(is_trivial, code.mul(a, b), code.sub(quotient, code.zext(is_above, INT64)))
    return quotient, code.select(is_above, code.add(rest, divisor), rest)


def compare(code: Memory, relation: type, a: Value, b: Value) -> Value:
    if relation in (ast.In, ast.NotIn):
        found = functools.reduce(code.or_, [compare(code, ast.Eq, a, item) for item in b], BIT(False))
        return found if relation is ast.In else code.not_(found)
    if type(a) is tuple and relation in (ast.Eq, ast.NotEq):
        same = functools.reduce(code.and_, [compare(code, ast.Eq, *pair) for pair in zip(a, b, strict=True)], BIT(True))
        return same if relation is ast.Eq else code.not_(same)
    a, b = code.promoted(a, b, at_least=INT64)
    test = code.icmp_signed if a.type == INT64 else code.fcmp_unordered if relation is ast.NotEq else code.fcmp_ordered
    return test(_RELATIONS[relation], a, b)


def negated(code: Memory, x: Value) -> Value:
    return code.fneg(x) if x.type == DOUBLE else code.neg(code.converted(x, INT64))


def _pure(name: str, code: Memory, *args: Value) -> Value:
    """Call a function of doubles. Nobody reads `errno`, so LLVM may move the call or drop it."""
    result = call(code, name, DOUBLE, *code.promoted(*args, at_least=DOUBLE))
    for attribute in () if name.startswith("llvm.") else ("readnone", "nounwind"):
        result.callee.attributes.add(attribute)
    return result


def _by_numpy(ufunc: np.ufunc, code: Memory, *args: Value) -> Value:
    """Run the ufunc's own loop on one element."""
    loop = next((k for k, types in enumerate(ufunc.types) if types in [f"{'d' * len(args)}->{x}" for x in "d?"]), None)
    if loop is None:
        raise Untranslatable(f"np.{ufunc.__name__}, which has no loop from floats to a float")
    name, count = f"numpy:{ufunc.__name__}", len(args) + 1
    symbol = code.module.globals.get(name) or ir.GlobalVariable(code.module, INT64, name)
    symbol.type = POINTER
    function = code.read(code.read(symbol, POINTER, UFUNC_LOOPS), INT64, loop)
    data = code.read(code.read(symbol, POINTER, UFUNC_DATA), INT64, loop)
    numbers, pointers, sizes = code.words(count), code.words(count), code.words(count + 1)
    code.write(numbers, tuple(code.promoted(*args, at_least=DOUBLE)))
    code.write(pointers, tuple([code.word(numbers, k) for k in range(count)]))
    code.write(sizes, (INT64(1), *[INT64(8)] * count))
    prototype = ir.FunctionType(VOID, [POINTER, POINTER, POINTER, INT64])
    code.call(code.inttoptr(function, prototype.as_pointer()), [pointers, sizes, code.word(sizes, 1), data])
    if ufunc.types[loop].endswith("?"):
        return code.trunc(code.load(code.word(numbers, count - 1), typ=BYTE), BIT)
    return code.read(numbers, DOUBLE, count - 1)


def _extreme(relation: type, code: Memory, *numbers: Value) -> Value:
    return functools.reduce(lambda a, b: code.select(compare(code, relation, b, a), b, a), code.promoted(*numbers))


def _absolute(code: Memory, x: Value) -> Value:
    return _pure("llvm.fabs.f64", code, x) if x.type == DOUBLE else _extreme(ast.Gt, code, x, negated(code, x))


def _beside_infinity(relation: type, code: Memory, x: Value) -> Value:
    return compare(code, relation, _absolute(code, x), DOUBLE(math.inf))


def _frexp(code: Memory, x: Value) -> Value:
    exponent = code.words(1)
    fraction = call(code, "frexp", DOUBLE, code.converted(x, DOUBLE), exponent)
    return fraction, code.sext(code.load(exponent, typ=INT32), INT64)


def _ldexp(code: Memory, x: Value, exponent: Value) -> Value:
    return call(code, "ldexp", DOUBLE, code.converted(x, DOUBLE), code.trunc(exponent, INT32))


def _conversion(kind: Any) -> Emitter:
    return lambda code, x: code.converted(x, kind)


_FUNCTIONS: dict[Any, Emitter] = {
    **{getattr(np, name): functools.partial(_pure, f"llvm.{llvm}.f64") for name, llvm in _IN_LLVM.items()},
    **{getattr(np, name): functools.partial(_pure, c) for name, c in _IN_C.items()},
    **{getattr(math, name): functools.partial(_pure, name) for name in ("erf", "erfc", "lgamma")},
    math.gamma: functools.partial(_pure, "tgamma"),
    math.frexp: _frexp,
    np.ldexp: _ldexp,
    np.isnan: lambda code, x: compare(code, ast.NotEq, x, x),
    np.isinf: functools.partial(_beside_infinity, ast.Eq),
    np.isfinite: functools.partial(_beside_infinity, ast.Lt),
    **dict.fromkeys((abs, np.abs), _absolute),
    min: functools.partial(_extreme, ast.Lt),
    max: functools.partial(_extreme, ast.Gt),
    **dict.fromkeys((bool, np.bool_), _conversion(BIT)),
    **dict.fromkeys((int, np.int64, np.uint64), _conversion(INT64)),
    **dict.fromkeys((float, np.float64), _conversion(DOUBLE)),
    np.int32: lambda code, x: code.sext(code.trunc(code.converted(x, INT64), INT32), INT64),
    np.float32: lambda code, x: code.fpext(code.fptrunc(code.converted(x, DOUBLE), FLOAT), DOUBLE),
    len: lambda code, x: x.shape[0] if isinstance(x, Array) else INT64(len(x)),
    np.empty: Memory.empty,
    np.zeros: lambda code, shape, dtype=float: code.full(shape, INT64(0), dtype),
    np.ones: lambda code, shape, dtype=float: code.full(shape, INT64(1), dtype),
    np.full: lambda code, shape, x, dtype=None: code.full(shape, x, NUMBERS[x.type] if dtype is None else dtype),
    np.asarray: lambda code, array, dtype: array if array.dtype == dtype else code.copy(array, dtype),
    np.ascontiguousarray: lambda code, array: code.copy(array) if array.strides else array,
}
METHODS: dict[str, Emitter] = {"copy": Memory.copy, "fill": Memory.fill, "reshape": Memory.reshape, "view": Memory.view}


def emitter_for(function: Any) -> Emitter | None:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function]
    return functools.partial(_by_numpy, function) if isinstance(function, np.ufunc) else None
