"""What every stage needs: errors, limits, progress reports and the registry of public names.

It imports nothing else of satgrad.
"""
