"""Finding the source text and syntax tree of a Python function.

It imports only `terms`.
"""
