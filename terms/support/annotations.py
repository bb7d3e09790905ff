"""Reading the signatures and annotations of a user's functions and classes.

Python 3.14 evaluates an annotation only when it is read, so a working program may name a type that it never imports.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def declared_signature(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

    def annotations_of(cls: type) -> dict[str, Any]:
        """A class's own annotations. One that cannot be evaluated is given as text."""
        hints = get_annotations(cls, format=Format.FORWARDREF)
        return {name: getattr(hint, "__forward_arg__", hint) for name, hint in hints.items()}

else:
    declared_signature: Callable[[Callable[..., Any]], inspect.Signature] = inspect.signature
    annotations_of: Callable[[type], dict[str, Any]] = inspect.get_annotations
