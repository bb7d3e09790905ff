"""The functions of NumPy, SciPy, pandas and Numba that the tracer carries out itself.

It imports `frontend.python` and what that does.
"""
