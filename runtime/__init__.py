"""Running a kernel: its two back ends, the functions that it calls, its memory and the disk cache.

It imports only `terms`.
"""
