"""The Numba back end: Numba itself compiles a kernel's text, and calls it.

It is slower to compile than `runtime.llvm`, but assumes nothing of the platform that Numba does not. `code.py` is the
way in. It imports Numba, and so is itself imported only when needed.
"""
