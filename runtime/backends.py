"""Choosing the back end that makes a kernel's machine code.

The direct route, "llvm", compiles several times faster than "numba". But it calls POSIX, uses llvmlite below its
documented surface, and reads Python's and NumPy's objects at fixed offsets. So it is used only where all of that holds.
"""

from __future__ import annotations

import functools
import os
import platform
import re
import sys

import llvmlite

from satgrad.runtime.system.layout import unlike_objects

BACKENDS = LLVM, NUMBA = "llvm", "numba"
_VARIABLE = "SATGRAD_BACKEND"
_PLATFORMS = {("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "x86_64"), ("darwin", "arm64")}
_OLDEST_LLVMLITE, _NEWEST_LLVMLITE = (0, 45), (0, 50)


@functools.cache
def obstacle() -> str | None:
    """Why the direct route cannot be used in this process, if it cannot."""
    if (sys.platform, platform.machine()) not in _PLATFORMS or sys.maxsize < 2**32:
        return f"it does not support {platform.system()} on {platform.machine()}"
    if not _OLDEST_LLVMLITE <= tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) <= _NEWEST_LLVMLITE:
        return f"it does not support llvmlite {llvmlite.__version__}"
    unlike = unlike_objects()
    return unlike and f"it does not know how this build lays out {unlike}"


def checked_backend(name: object, origin: str = "backend") -> str:
    """The name, once it is known to be that of a back end that works here."""
    if not isinstance(name, str) or name not in BACKENDS:
        raise ValueError(f"{origin} must be one of {', '.join(map(repr, BACKENDS))}, not {name!r}")
    if name == LLVM and obstacle():
        raise ValueError(f"{origin} cannot be {LLVM!r} here, since {obstacle()}; leave it out, and Numba will be used")
    return name


def default_backend() -> str:
    if name := os.environ.get(_VARIABLE, "").strip():
        return checked_backend(name, _VARIABLE)
    return NUMBA if obstacle() else LLVM
