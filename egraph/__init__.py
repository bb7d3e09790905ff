"""Saturation in egglog, and extraction of the cheapest term."""
