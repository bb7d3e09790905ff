"""Keeping what Numba compiles in satgrad's disk cache, which checks its entries and bounds their size."""

from __future__ import annotations

import pickle
import re
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.compiler import CompileResult

from satgrad.runtime.cache import cached
from satgrad.runtime.ir.exports import linked


def _entry(dispatcher: Any, types: tuple[Any, ...]) -> bytes:
    """The machine code and the exports that it calls. It is empty for code that another process could not load."""
    dispatcher.compile(types)
    result, text = dispatcher.overloads[types], dispatcher.inspect_llvm(types)
    if result.library.has_dynamic_globals or ".numba.unresolved$" in text:  # Recursions may have the second.
        return b""
    exports = re.findall(r'^declare .*?@"(scipy[\w.]+):(\w+)"', text, re.MULTILINE)
    return bytes(serialize.dumps((exports, result._reduce())))


def compiled(dispatcher: Any, types: tuple[Any, ...], description: str) -> Any:
    """Numba's result of compiling a function for some types. The caller holds Numba's lock."""
    context = dispatcher.targetctx
    target = numba.__version__, llvmlite.__version__, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK
    entry = cached("code", f"{target} {types} {description}", lambda: _entry(dispatcher, types))
    if entry and types not in dispatcher.overloads:
        context.refresh()
        exports, parts = pickle.loads(entry)
        for module, name in exports:
            linked(module, name)
        result = CompileResult._rebuild(context, *parts)
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        dispatcher.add_overload(result)
    dispatcher.compile(types)
    return dispatcher.overloads[types]
