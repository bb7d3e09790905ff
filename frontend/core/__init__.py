"""The tracer itself: traced values, the heap, run-time checks, branches and loops, and arithmetic on single numbers.

Start with `values.py` and `tracer.py`. The registries that the higher folders fill are here too: `library.py` for
functions, and `stand_ins.py` for libraries' objects. It imports `terms` and `frontend.source`.
"""
