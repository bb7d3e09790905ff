"""Finding out whether a call in Python writes arrays that may be differentiated.

Comparing would miss a write that changes nothing, such as the doubling of zeros, and so lose its derivative. So the
call gets read-only arrays, and a write shows as an exception.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from satgrad.frontend.core.provenance import is_library_name

_CYTHONS_DEMAND = "buffer source array is read-only"  # It says so whether or not it writes.


class Written(Exception):
    """The call has tried to write one of the arrays, or has demanded the right to."""

    def __init__(self, error: BaseException) -> None:
        self.is_only_demand = _CYTHONS_DEMAND in str(error)


def _is_about_writing(error: BaseException) -> bool:
    words = "read-only", "readonly", "writeable", "writable"
    return isinstance(error, ValueError | TypeError | BufferError) and any(word in str(error) for word in words)


@contextlib.contextmanager
def protected(arrays: Sequence[np.ndarray[Any, Any]], may_swallow: bool) -> Iterator[None]:
    """Raises `Written`. If the code within `may_swallow` exceptions, they are watched for as they pass through it."""
    errors: list[BaseException] = []

    def watch(frame: FrameType, event: str, detail: Any) -> Any:
        if event == "exception" and _is_about_writing(detail[1]):
            errors.append(detail[1].with_traceback(None))
        frame.f_trace_lines = False
        return None if is_library_name(frame.f_globals.get("__name__") or "") else watch

    debugger = sys.gettrace()
    for array in arrays:
        array.flags.writeable = False
    sys.settrace(watch if may_swallow else debugger)
    try:
        yield
    except Exception as error:
        if not (errors or _is_about_writing(error)):
            raise
        errors.append(error)
    finally:
        sys.settrace(debugger)
        for array in arrays:
            array.flags.writeable = True
    if errors:
        raise Written(errors[0])
