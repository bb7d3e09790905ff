"""Rule files on terms, calls, types and function values. This folder holds no code."""
