"""From terms to the source text of a Numba kernel. `module.py` is the entry, and `body.py` prints each function.

It imports `terms`, `passes` and `runtime`.
"""
