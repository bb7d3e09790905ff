"""`grad`, `vmap`, custom derivatives and their kin, as traced code meets them.

It imports `frontend.python` and what that does.
"""
