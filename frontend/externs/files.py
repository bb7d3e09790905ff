"""Finding the files that a call in Python touches, so that `taint.py` can follow numbers through them.

Python's audit events tell of the files that its own `open` is asked for, and of other programs that it starts. A C
library opens files unseen, so a path among a call's operands counts too.
"""

from __future__ import annotations

import functools
import io
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

ANY = "any file"  # Another program may use whichever it likes.
_STARTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "socket.connect"}
_local = threading.local()


class Files(NamedTuple):
    read: set[str]
    written: set[str]  # Or perhaps only read.


def _note(event: str, details: tuple[Any, ...]) -> None:
    if event in _STARTS and (files := getattr(_local, "files", None)):
        files.written.add(ANY)
    elif event == "open" and (files := getattr(_local, "files", None)) and not isinstance(details[0], int):
        (files.written if details[2] & (os.O_WRONLY | os.O_RDWR) else files.read).add(_name(details[0]))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note)


def _name(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


def record(files: Files | None) -> Files | None:
    """Note the files that this thread opens from now on, or stop. It gives the record that was open before."""
    _listen()
    outer, _local.files = getattr(_local, "files", None), files
    return outer


def among(objects: Iterable[Any]) -> set[str]:
    """The files that some operands name, or are."""
    paths = (getattr(x, "name", None) if isinstance(x, io.IOBase) else x for x in objects)
    return {_name(path) for path in paths if isinstance(path, str | os.PathLike) and os.path.isfile(path)}
