"""`grad`, `vmap`, custom derivatives and the other transformations, as traced code meets them.

Nothing here differentiates. A derivative becomes a call whose callee is a `Derivative` of a traced function, and the
rules work that out later. A transformation called from Python is traced in just the same way. It imports
`frontend.python`, `frontend.boundary` and whatever those may import.
"""
