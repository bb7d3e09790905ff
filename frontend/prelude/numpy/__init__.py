"""NumPy's functions that can be written with indexing, ufuncs and reductions. `rows.py` has their shared helpers.

It imports the intrinsics of `frontend.libraries`.
"""
