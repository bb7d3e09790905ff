"""Rule files that declare scalar functions and their partial derivatives. This folder holds no code."""
