"""Where a kernel meets Python: objects as its inputs, its results as objects, and its calls back into Python.

It imports `frontend.datamodel` and whatever that may import.
"""
