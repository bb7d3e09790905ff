"""Python's syntax: expressions, statements and calls.

It imports `frontend.datamodel` and what that does.
"""
