"""From terms to the source text of a Numba kernel.

It imports `terms`, `passes`, `rules` and `runtime`.
"""
