"""The processor that the machine code is for."""

from __future__ import annotations

import functools

from llvmlite import binding


@functools.cache
def processor() -> tuple[str, str, str]:
    """This processor's triple, name and features."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell them on every platform.
        features = ""
    # LLVM otherwise keeps to half the width of Intel's vectors.
    wide = ",-prefer-256-bit" if "+avx512f" in features.split(",") else ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features + wide


def lanes() -> int:
    """How many doubles the widest vectors hold."""
    features = processor()[2].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def has_fma() -> bool:
    """Whether the processor has a fused multiply-add."""
    triple, _, features = processor()
    return triple.startswith(("aarch64", "arm64")) or "+fma" in features.split(",")
