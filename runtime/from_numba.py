"""A kernel's machine code as a function that Numba's code can call.

On the direct route, the generated function fills a frame with its arguments, calls the kernel's entry (see
`llvm/entry.py`), and copies the results into arrays that Numba owns before the kernel's memory is released. On the
Numba back end it simply calls the kernel.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np

from satgrad.runtime.leaves import Leaf, leaf_of
from satgrad.runtime.library.callbacks import RAISED
from satgrad.runtime.machine_code import MachineCode, support
from satgrad.runtime.numba.code import NumbaCode
from satgrad.runtime.numba.python_calls import never_cached
from satgrad.runtime.system import frames, heap
from satgrad.runtime.system.interpreter import print_exception
from satgrad.terms.support.generated import generated

_OF_FRAME = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def pointer_to(_: Any, address: Any) -> Any:
    pointer = numba.types.voidptr
    return pointer(address), lambda context, code, _, args: code.inttoptr(args[0], context.get_value_type(pointer))


def _dtype(leaf: Leaf) -> str:
    return f"np.{'bool_' if leaf.dtype == 'bool' else leaf.dtype}"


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
    array = f"numba.carray(pointer(frame[{place}]), ({shape}), {_dtype(leaf)})"
    view = array if leaf.is_dense else f"np.lib.stride_tricks.as_strided({array}, ({shape}), ({strides}))"
    return f"{view}.copy()"


def _call_of_entry(code: MachineCode, names: Sequence[str]) -> Iterator[str]:
    place, results = code.start, ""
    for leaf, name in zip(code.arguments, names, strict=True):
        yield from _stores(leaf, name, place)
        place += leaf.words
    for leaf in code.results:
        results += f"{_load(leaf, place)}, "
        place += leaf.words
    yield f"frame[{frames.STATUS}] = entry(frame.ctypes)"
    yield from (f"results = ({results})", "release_all(frame.ctypes)")


def _call_of_kernel(code: NumbaCode, names: Sequence[str], may_raise: bool) -> Iterator[str]:
    def blank(leaf: Leaf) -> str:
        return f"np.empty({(0,) * leaf.rank}, {_dtype(leaf)})" if leaf.rank else f"{_dtype(leaf)}(0)"

    fault = f"reals[{frames.CONTEXT_WORDS}:]"
    call = f"found = kernel({', '.join([*names, fault, *(blank(leaf_of(tape)) for tape in code.tapes)])})"
    yield "never_cached()"  # The kernel may be given addresses, and needs symbols that only this process has linked.
    yield f"results = ({''.join(f'{blank(leaf)}, ' for leaf in code.results)})"
    if may_raise:
        yield call
    else:  # A routine of linear algebra raises in Numba's own way.
        yield from ("try:", f"    {call}", "except Exception:", f"    return {frames.NO_MEMORY}, frame, results")
    yield from ("if found is None:", f"    frame[{frames.STATUS}] = frame[{frames.STATUS}] or {frames.FAILED}")
    if code.results:
        parts = [f"r{index}, " for index in range(len(code.results) + len(code.tapes))]
        yield from ("else:", f"    {''.join(parts)} = found", f"    results = ({''.join(parts[: len(code.results)])})")


def numba_function(code: MachineCode | NumbaCode, may_raise: bool = True) -> Any:
    """A Numba function that calls a kernel's machine code.

    It gives a status, the frame for `Kernel.error`, and the results, which are zero or empty after a failure.
    Without `may_raise` it leaves signals to its caller, and prints what a Python callback raises.
    """
    names = [f"a{index}" for index in range(len(code.arguments))]
    namespace = {"np": np, "numba": numba, "pointer": pointer_to, "code": code, "print_exception": print_exception}
    if isinstance(code, MachineCode):
        call, blank = _call_of_entry(code, names), np.zeros(code.frame_words, np.int64)
        namespace |= {"entry": _OF_FRAME(code.entry), "release_all": _OF_FRAME(support().address(heap.release_all))}
    else:
        call, blank = _call_of_kernel(code, names, may_raise), code.blank_frame.copy()
        namespace |= {"kernel": code.kernel, "never_cached": never_cached}
    blank[frames.HEARS_SIGNALS], site = may_raise, frames.CONTEXT_WORDS
    lines = ["frame = blank.copy()", "reals = frame.view(np.float64)", *call]
    if not may_raise:
        lines += [f"if reals[{site}] == RAISED:", f"    print_exception(int(reals[{site + 1}]))"]
        lines += [f"if frame[{frames.EXCEPTION}]:", f"    print_exception(frame[{frames.EXCEPTION}])"]
    lines.append(f"return frame[{frames.STATUS}], frame, results")
    return numba.njit(generated("run", names, lines, namespace | {"blank": blank, "RAISED": RAISED}))
