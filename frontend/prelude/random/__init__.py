"""NumPy's random generator, which takes from its stream exactly what NumPy's does.

It imports the intrinsics of `frontend.libraries`.
"""
