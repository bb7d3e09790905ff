"""Python's data model: attributes, operators, subscripts, iteration, and the built-in types and functions.

The files named `*_in_python.py` are traced, as the prelude is.

It imports `frontend.arrays` and whatever that may import.
"""
