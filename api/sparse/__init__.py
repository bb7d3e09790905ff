"""Sparse Jacobians and Hessians: find the pattern, colour it, and take one product for each colour.

It imports the transformations, the driver and the stages below it.
"""
