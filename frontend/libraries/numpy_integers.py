# mypy: ignore-errors
"""NumPy's ufuncs of integers that need a loop. Each is written for one element."""

import numpy as np


def lcm(a, b):
    return abs(a // np.gcd(a, b) * b)


def bitwise_count(n):
    """Of the absolute value, as in NumPy."""
    count, n = np.int64(0), abs(n)
    while n:
        count, n = count + 1, n & (n - 1)
    return np.uint8(count)
