"""A generated test that a call is of the same kind as the last, for calls so small that dispatch would dominate."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from satgrad.frontend.inputs import ARRAY, NAMESPACES, Inputs, Signature
from satgrad.frontend.trace import Trace
from satgrad.frontend.values import UNBOUND, Closure, Static
from satgrad.terms.markers import ATTACHED

MISS = object()
Shortcut = Callable[[Any, tuple[Any, ...]], Any]


def no_shortcut(function: Any, args: tuple[Any, ...]) -> Any:
    return MISS


def shortcut(signatures: list[Signature], traced: Trace, kernel: Callable[[list[Any]], Any]) -> Shortcut:
    """Runs the kernel if the function and the arguments have these signatures, and else gives MISS."""
    if traced.touched or traced.touched_containers or traced.fixed:
        return no_shortcut
    known: dict[str, Any] = {"MISS": MISS, "Inputs": Inputs, "kernel": kernel, "make": traced.make_result}

    def name(obj: Any) -> str:
        known[label := f"k{len(known)}"] = obj
        return label

    def test(x: str, signature: Signature) -> list[str]:
        if signature in (float, np.float64):
            return [f"if type({x}) is not {name(signature)}: return MISS", f"leaves.append({x})"]
        match signature:
            case (str(kind), dtype, rank, is_dense) if kind == ARRAY:
                differs = (
                    f"{x}.dtype is not {name(dtype)} or {x}.ndim != {rank} or {x}.flags.c_contiguous != {is_dense}"
                )
                return [f"if type({x}) is not {name(np.ndarray)} or {differs}: return MISS", f"leaves.append({x})"]
            case (kind, (code, namespace, 0, ())) if kind is Closure:
                differs = f"{x}.__code__ is not {name(code)} or {x}.__globals__ is not {name(NAMESPACES[namespace])}"
                has_more = f"{x}.__defaults__ or {x}.__kwdefaults__ or {ATTACHED!r} in {x}.__dict__"
                return [f"if type({x}) is not {name(FunctionType)} or {differs} or {has_more}: return MISS"]
        return [f"if inputs.describe({x}) != {name(signature)}: return MISS"]

    lines = [f"if len(args) != {len(signatures) - 1}: return MISS", "inputs = Inputs()", "leaves = inputs.leaves"]
    lines += test("function", signatures[0])
    for index, signature in enumerate(signatures[1:]):
        lines += [f"x = args[{index}]", *test("x", signature)]
    for read in traced.globals:
        lines.append(f"x = {name(read.namespace)}.get({name(read.name)}, {name(UNBOUND)})")
        is_constant = isinstance(read.signature, tuple) and read.signature[0] is Static
        lines += [f"if x is not {name(read.obj)}: return MISS"] if is_constant else test("x", read.signature)
    exec("\n    ".join(["def run(function, args):", *lines, "return make(kernel(leaves), inputs)"]), known)
    run: Shortcut = known["run"]
    return run
