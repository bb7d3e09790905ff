"""The handlers of library functions that build terms directly, and the intrinsics that the prelude is written with.

A function that can be written in plain NumPy belongs in `frontend.prelude` instead. It imports `frontend.python` and
whatever that may import.
"""
