"""The numerical check of a derivative at a tie, against its limit from nearby points. See Note [Ties].

It imports nothing else of satgrad, since emitted modules carry a copy of it.
"""
