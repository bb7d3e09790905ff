"""Finding the source text and the syntax tree of a live Python function, since the front end interprets syntax
trees.

It imports only `terms`.
"""
