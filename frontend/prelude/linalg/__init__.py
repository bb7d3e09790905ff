"""`numpy.linalg` and `scipy.linalg`, around the operations on whole matrices.

It imports `frontend.prelude.numpy` and the intrinsics of `frontend.libraries`.
"""
