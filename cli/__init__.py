"""The `saturate-and-extract` command.

`command.py` is the way in. It may import every other part of satgrad, and nothing imports it.
"""

from satgrad.cli.command import main

__all__ = ["main"]
