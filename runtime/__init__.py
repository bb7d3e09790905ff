"""What a running kernel needs: support functions, workspaces and the disk cache."""
