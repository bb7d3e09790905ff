"""Passes from terms to terms. They copy, move and number terms, and leave the mathematics to the rules.

`order.py` lists the optional ones in the order in which they run. They import only `terms`.
"""
