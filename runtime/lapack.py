"""Calling SciPy's BLAS and LAPACK by symbol name, which keeps a kernel cacheable and quick to compile."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic, overload

_ADDRESSES = {
    name: get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    for library, names in {"blas": ("dgemm", "dtrsm"), "lapack": ("dgetrf", "dpotrf", "dsyevd", "dgesvd")}.items()
    for name in names
}
for _name, _address in _ADDRESSES.items():
    binding.add_symbol(f"satgrad_{_name}", _address)


def fortran(name: str, arguments: tuple[Any, ...]) -> int:
    """Call a routine with every argument by address, and give its `info`. A letter is passed as its code."""
    info = ctypes.c_int(0)
    pointers = [
        x.ctypes.data_as(ctypes.c_void_p)
        if isinstance(x, np.ndarray)
        else ctypes.byref(ctypes.c_double(x) if isinstance(x, float) else ctypes.c_int(x))
        for x in arguments
    ]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(pointers) + 1))(_ADDRESSES[name])(*pointers, ctypes.byref(info))
    return info.value


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _call_fortran(_: Any, name: Any, arguments: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, given: Any) -> Any:
        def address(type: Any, value: Any) -> Any:
            if isinstance(type, types.Array):
                return context.make_array(type)(context, code, value).data
            wanted = types.float64 if isinstance(type, types.Float) else types.intc
            return cgutils.alloca_once_value(code, context.cast(code, value, type, wanted))

        info = cgutils.alloca_once_value(code, context.get_constant(types.intc, 0))
        pointers = [*map(address, arguments, cgutils.unpack_tuple(code, given[1])), info]
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        routine = cgutils.get_or_insert_function(code.module, prototype, f"satgrad_{name.literal_value}")
        code.call(routine, [code.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
        return code.load(info)

    return types.intc(name, arguments), emit


@overload(fortran, prefer_literal=True, strict=False)  # type: ignore[untyped-decorator]
def _compiled_fortran(name: Any, arguments: Any) -> Any:
    return lambda name, arguments: _call_fortran(name, arguments)
