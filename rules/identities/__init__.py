"""Rule files of identities that make a program cheaper or more accurate. This folder holds no code."""
