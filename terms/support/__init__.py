"""What every stage needs: errors, limits, progress reports, the registry of public names, and SciPy's ufuncs.

It imports nothing else of satgrad.
"""
