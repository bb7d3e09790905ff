"""Passes from terms to terms. They copy, move and number terms, and leave the mathematics to the rules.

They import only `terms`.
"""
