"""Running a kernel: its compiler to machine code, the functions that it calls, its memory and the disk cache.

It imports only `terms`.
"""
