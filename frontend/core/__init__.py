"""The tracer: traced values, its state, and branches and loops.

It imports `terms` and `frontend.source`.
"""
