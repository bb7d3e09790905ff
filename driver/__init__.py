"""The compiler's driver. It finds the kernel for a call, and runs the stages in order if there is none yet.

It imports every folder but `api` and `cli`.
"""
