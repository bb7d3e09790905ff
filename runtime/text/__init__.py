"""The changes to a kernel's syntax tree that both back ends make before they compile it.

They add polls for signals, and move the loops that run on threads to functions. This imports `runtime.library`.
"""
