"""Traced arrays and lists of run-time length.

It imports `frontend.core`.
"""
