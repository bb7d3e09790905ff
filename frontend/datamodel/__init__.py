"""Python's data model: attributes, operators, subscripts, iteration and the built-in functions.

It imports `frontend.core` and `frontend.arrays`.
"""
