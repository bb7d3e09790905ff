"""Python's syntax: expressions, statements, and calls of the user's functions.

One activation of a function is traced by one object, built in layers: `Frame` has the variables, and `Expressions`,
`Blocks` and `Statements` each add to it. It imports `frontend.datamodel` and whatever that may import.
"""
