"""Rule files that build derivatives, in forward and reverse mode. This folder holds no code."""
