"""Memory, threads and the Python interpreter, as machine code sees them.

These are written in the kernels' own Python, on raw addresses. The functions marked `jitable` serve both back ends, and
the others only the direct route. It imports only `runtime.ir`.
"""
