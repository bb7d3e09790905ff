"""The compiler's driver. It finds the kernel for a call, and runs the stages in order if there is none yet.

A call goes from `dispatch.py` to a `specialisation.py`, which gets its kernels from `pipeline.py` and runs them, inside
a `transaction.py` if they write. The driver imports every folder but `api` and `cli`.
"""
