"""NumPy's functions that are loops.

It imports the intrinsics of `frontend.libraries`.
"""
