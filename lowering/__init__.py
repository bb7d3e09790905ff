"""From flat terms to Numba source."""
