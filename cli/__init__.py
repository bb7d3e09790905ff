"""The `saturate-and-extract` command."""

from satgrad.cli.command import main

__all__ = ["main"]
