"""Calling a compiled function from code that Numba compiles, with no detour through Python.

It imports Numba, which is slow, so it is itself imported only when needed. It may import the rest of the driver.
"""
