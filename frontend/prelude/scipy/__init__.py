"""SciPy's distributions, special functions, filters and distances.

It imports the other preludes and the intrinsics of `frontend.libraries`.
"""
