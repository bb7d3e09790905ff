"""The rule language: its parser, its compiler to egglog, and sets of rules.

It imports only `terms`.
"""
