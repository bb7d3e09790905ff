"""Placeholders for what `standalone.py` generates. In a module, its text takes the place of this file."""

from __future__ import annotations

from typing import Any

kernel: Any = None
workspace: Any = None
probe_kernel: Any = None
probe_workspace: Any = None
FAULTS: Any = None
