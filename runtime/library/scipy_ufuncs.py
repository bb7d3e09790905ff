"""Calling a ufunc of `scipy.special` on floats. Machine code names it by a symbol, and can therefore be cached.

A ufunc from floats to one float is called through its export in `cython_special`, which is quickest. Any other is run
by its own inner loop, on one element.
"""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from satgrad.runtime.ir.exports import UFUNCS, linked
from satgrad.runtime.ir.instructions import by_address, call
from satgrad.runtime.ir.marks import DOUBLE, INT64, f64, lowered
from satgrad.terms.support.scipy_ufuncs import ScipyUfunc, scipy_value


@functools.cache
def from_scipy(name: str) -> Callable[..., Any]:
    """What a kernel calls for the host function of that name."""
    host = ScipyUfunc.named(name)
    assert host is not None
    # Symbols are linked now, since code that Numba has cached may need them although nothing is emitted.
    if symbol := _exported(host):
        emit = functools.partial(_by_export, symbol)
    else:
        loop, data = (linked(UFUNCS, f"{part}_{host.ufunc.__name__}").symbol for part in ("loop", "data"))
        emit = functools.partial(_by_loop, host, loop, data)
    signature = f64(...) if host.defaults else f64(*[f64] * host.ufunc.nin)
    marked: Callable[..., Any] = lowered(signature, emit)(lambda *args: scipy_value(name, *args))
    return marked


def _exported(host: ScipyUfunc) -> str | None:
    """Cython exports a function once for each of its types, and adds a flag to the arguments."""
    exports = importlib.import_module("scipy.special.cython_special")
    pattern = rf"(__pyx_fuse_[\d_]+)?{host.ufunc.__name__}"
    variants = (linked(exports.__name__, key) for key in exports.__pyx_capi__ if re.fullmatch(pattern, key))
    wanted = [*["double"] * host.ufunc.nin, "int __pyx_skip_dispatch"]
    return next((x.symbol for x in variants if x.parameters == wanted and host.loop.endswith("->d")), None)


def _by_export(symbol: str, code: Any, *args: Any) -> Any:
    return call(code, symbol, DOUBLE, *args, ir.IntType(32)(0))


def _by_loop(host: ScipyUfunc, loop: str, data: str, code: Any, *args: Any) -> Any:
    def in_memory(*items: Any) -> Any:
        array = ir.ArrayType(items[0].type, len(items))(None)
        for place, item in enumerate(items):
            array = code.insert_value(array, item, place)
        return by_address(code, array)

    def operand(kind: str, x: Any) -> Any:
        if kind in "dD":
            return in_memory(x, DOUBLE(0.0))
        return in_memory(call(code, "llvm.fptosi.sat.i64.f64", INT64, x))

    kinds = host.loop.replace("->", "")
    missing = host.defaults[len(host.defaults) + len(args) - host.ufunc.nin :]
    numbers = *args, *map(DOUBLE, missing), *[DOUBLE(0.0)] * host.ufunc.nout
    rooms = [operand(kind, x) for kind, x in zip(kinds, numbers, strict=True)]
    # Only the data's address is needed. Declared as a function, it is linked as the loop is.
    declared = code.module.globals.get(data) or ir.Function(code.module, ir.FunctionType(ir.VoidType(), []), data)
    pointers = in_memory(*(code.ptrtoint(room, INT64) for room in rooms))
    arrays = pointers, in_memory(INT64(1)), in_memory(*[INT64(0)] * len(rooms)), declared
    call(code, loop, ir.VoidType(), *(code.bitcast(x, INT64.as_pointer()) for x in arrays))

    result = code.load(rooms[host.ufunc.nin + (host.result or 0)])
    real, imaginary = (code.extract_value(result, k) for k in range(2))
    if host.part or kinds[-1] == "d":
        return imaginary if host.part == "imag" else real
    return code.select(code.fcmp_ordered("==", imaginary, DOUBLE(0.0)), real, DOUBLE(float("nan")))
