"""Running the rules: a program goes into egglog as facts, and the cheapest equal program comes out.

It imports `terms`, `passes` and `rules`.
"""
