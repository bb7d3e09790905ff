"""A kernel's edge: Python objects as its inputs, and its results as Python objects.

It imports `frontend.datamodel` and what that does.
"""
