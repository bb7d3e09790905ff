"""The package as a value. A task that says `sg.grad(f)` takes `sg` to its worker, and with it the text of `f`."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

from satgrad.frontend.source.session import SessionSource


class _Package(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,), {"_source": SessionSource()}


def make_picklable(name: str) -> None:
    sys.modules[name].__class__ = _Package
