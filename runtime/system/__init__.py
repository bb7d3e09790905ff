"""Memory, threads and the Python interpreter, as machine code sees them.

It imports nothing else of satgrad.
"""
