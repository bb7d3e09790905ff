"""What compiled code uses in place of the objects of pandas, `scipy.stats`, Numba and `inspect`.

Each module adds entries to the registry of `core/stand_ins.py`, and recognises a library's classes without importing
the library. It may import `frontend.prelude` and whatever that may import.
"""
