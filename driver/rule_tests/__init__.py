"""Checking structural rules, by compiling small programs with them and comparing the results with Python's.

It imports the driver and all that the driver does.
"""
