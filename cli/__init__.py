"""The `saturate-and-extract` command."""
