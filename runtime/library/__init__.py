"""The functions that kernels call: intrinsics, special functions, vectorisable maths, BLAS and LAPACK.

It imports `runtime.system` and `terms`.
"""
