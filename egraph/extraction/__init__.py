"""Choosing the cheapest program in a saturated e-graph, and reading it back as terms.

It imports `terms`, `passes`, and the parts of `egraph` that fill and saturate an e-graph.
"""
