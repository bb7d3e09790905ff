"""Bridges to JAX, PyTorch, SymPy and C. Each library is imported when it is first needed.

It imports the transformations, the driver and the stages below it.
"""
