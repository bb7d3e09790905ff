"""Passes that reshape loops and arrays for speed, and keep what a program computes.

They import `terms` and the general passes.
"""
