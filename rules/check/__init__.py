"""The checker of rules about numbers, which samples each claim and tries to prove it.

It imports `terms` and `rules.dsl`.
"""
