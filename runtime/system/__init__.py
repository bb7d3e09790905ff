"""Memory, threads and the Python interpreter, as machine code sees them.

These are written in the kernels' own Python, on raw addresses. It imports only `runtime.ir`.
"""
