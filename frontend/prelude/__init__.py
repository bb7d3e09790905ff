"""Library functions written again in plain Python, which is traced in place of a call of the original.

It imports the intrinsics of `frontend.libraries`.
"""
