"""The built-in rule files, the compiler of their language (`dsl`), and its checker (`check`).

It imports only `terms`.
"""
