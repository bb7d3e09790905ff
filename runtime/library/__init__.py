"""The functions that kernels call: intrinsics, special functions, vectorisable maths, BLAS and LAPACK.

A module's public functions that are `jitable` or `lowered` are those that a kernel may call. It imports `runtime.ir`,
`runtime.system` and `terms`.
"""
