"""Optimising a module for this processor, and loading the object file.

The object file names everything outside itself by a symbol, never by an address, so that it can be cached on disk.
Loading resolves those symbols: satgrad's shared support, NumPy's C API and ufuncs, and SciPy's Cython exports.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from satgrad.runtime.ir import host
from satgrad.runtime.ir.exports import linked
from satgrad.runtime.system.layout import numpy_function

_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # Their places in NumPy's table.


def target() -> str:
    """All that decides the machine code for a module."""
    return f"{llvmlite.__version__} {binding.llvm_version_info} {host.processor()}"


@functools.cache
def _initialise() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    binding.set_option("satgrad", "-hints-allow-reordering=false")  # Only `accumulate` may reorder a sum.


@functools.cache
def _machine(description: tuple[str, str, str], effort: int) -> Any:
    _initialise()
    triple, name, features = description
    return binding.Target.from_triple(triple).create_target_machine(name, features, effort, "pic", "small")


def optimised(module: Any, effort: int = 3) -> Any:
    machine = _machine(host.processor(), effort)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module), binding.create_context())  # A shared context would only grow.
    parsed.verify()
    options = binding.create_pipeline_tuning_options(effort)
    options.loop_vectorization = options.loop_interleaving = effort > 1
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(parsed, builder)
    # llvmlite's own `close` finds the wrong method first, and frees nothing.
    binding.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return parsed


def object_file(module: Any, effort: int = 3) -> tuple[bytes, list[str]]:
    """The machine code, and the symbols that it needs."""
    parsed = optimised(module, effort)
    symbols = [symbol.name for symbol in (*parsed.functions, *parsed.global_variables) if symbol.is_declaration]
    return _machine(host.processor(), effort).emit_object(parsed), symbols


def address_of(symbol: str) -> int | None:
    """The address of a symbol, or None for one that the process itself exports, such as the C library's."""
    if symbol in _NUMPY_API:
        return numpy_function(_NUMPY_API[symbol])
    module, _, name = symbol.rpartition(":")
    if module == "numpy":
        return id(getattr(np, name))
    return linked(module, name).address if module else None


def load(code: bytes, needed: Sequence[str], known: Mapping[str, int], wanted: Sequence[str]) -> Any:
    """The addresses of the `wanted` symbols. The code is unloaded when this is dropped."""
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in needed:
        if address := known.get(symbol) or address_of(symbol):
            library.import_symbol(symbol, address)
    for symbol in wanted:
        library.export_symbol(symbol)
    # A loader never forgets a library, so each has one of its own, which it keeps alive.
    return library.link(binding.create_lljit_compiler(_machine(host.processor(), 3), use_jit_link=True), "kernel")
