"""Passes that reshape loops and arrays for speed, and keep what a program computes. `passes/order.py` runs them.

They import `terms`, the general passes, and the vectoriser of `passes/ad/`.
"""
