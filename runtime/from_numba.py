"""A kernel's machine code as a function that Numba's code can call.

The generated function fills a frame with its arguments, calls the kernel's entry (see `llvm/entry.py`), and copies the
results into arrays that Numba owns before the kernel's memory is released.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from satgrad.runtime.generated import generated
from satgrad.runtime.llvm.entry import Leaf
from satgrad.runtime.machine_code import MachineCode, support
from satgrad.runtime.system import heap

_OF_FRAME = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@intrinsic  # type: ignore[untyped-decorator]
def pointer_to(_: Any, address: Any) -> Any:
    pointer = numba.types.voidptr
    return pointer(address), lambda context, code, _, args: code.inttoptr(args[0], context.get_value_type(pointer))


def _stores(leaf: Leaf, name: str, place: int) -> Iterator[str]:
    """The lines that put an argument into the frame."""
    if not leaf.rank:
        yield f"{'reals' if leaf.dtype == 'float64' else 'frame'}[{place}] = {name}"
        return
    fields = ["shape"] if leaf.is_dense else ["shape", "strides"]
    parts = ["ctypes.data", *(f"{field}[{axis}]" for field in fields for axis in range(leaf.rank))]
    yield from (f"frame[{index}] = {name}.{part}" for index, part in enumerate(parts, place))


def _load(leaf: Leaf, place: int) -> str:
    """The expression that takes a result out of the frame."""
    if not leaf.rank:
        return {"float64": "reals[{}]", "int64": "frame[{}]", "bool": "frame[{}] != 0"}[leaf.dtype].format(place)
    words = [f"frame[{index}], " for index in range(place + 1, place + leaf.words)]
    shape, strides = "".join(words[: leaf.rank]), "".join(words[leaf.rank :])
    array = f"numba.carray(pointer(frame[{place}]), ({shape}), np.{'bool_' if leaf.dtype == 'bool' else leaf.dtype})"
    view = array if leaf.is_dense else f"np.lib.stride_tricks.as_strided({array}, ({shape}), ({strides}))"
    return f"{view}.copy()"


def numba_function(code: MachineCode, may_raise: bool = True) -> Any:
    """A Numba function that calls a kernel's machine code.

    It gives a status, the frame for `Kernel.error`, and the results, which are zero or empty after a failure.
    Without `may_raise` it leaves signals to its caller, and prints what a Python callback raises.
    """
    names, place = [f"a{index}" for index in range(len(code.arguments))], code.start
    lines = [f"frame = np.zeros({code.frame_words}, np.int64)", "reals = frame.view(np.float64)"]
    lines.append(f"frame[{heap.MAY_RAISE}] = {int(may_raise)}")
    for leaf, name in zip(code.arguments, names, strict=True):
        lines += _stores(leaf, name, place)
        place += leaf.words
    results = ""
    for leaf in code.results:
        results += f"{_load(leaf, place)}, "
        place += leaf.words
    lines += [
        f"status = frame[{heap.STATUS}] = entry(frame.ctypes)",
        f"results = ({results})",
        "release_all(frame.ctypes)",
        "return status, frame, results",
    ]
    namespace = {"np": np, "numba": numba, "pointer": pointer_to, "code": code}
    namespace |= {"entry": _OF_FRAME(code.entry), "release_all": _OF_FRAME(support().address(heap.release_all))}
    return numba.njit(generated("run", names, lines, namespace))
