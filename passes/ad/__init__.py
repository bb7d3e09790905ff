"""The bookkeeping around a derivative that rules have built: tapes, checkpoints and many directions at once.

It imports `terms` and the general passes.
"""
