"""Replacing every call of a derivative by its body, innermost first. `resolver.py` is the entry.

It imports `terms`, `passes` and `egraph`, and nothing else of the driver.
"""
