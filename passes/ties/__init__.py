"""Passes that make a program count its ties, and that make the probes which look beside them. See Note [Ties].

They import `terms` and the other passes.
"""
