"""The disk cache of compiled kernels.

An entry is a file, named by a digest of everything that decides its contents. If the folder cannot be read or written,
the kernel is only compiled again. Entries are code, so only those that belong to the current user are read.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import util
from pathlib import Path

import numpy as np
import platformdirs

MOST_BYTES = 256 << 20
_BLOCK = 4096  # What a small file takes on disk.
_DAY = 24 * 3600
_ENTRY = re.compile(r"(?:kernel|answer|code)_[0-9a-f]{40}(?:\.\w+)?")  # Or a draft of one.
_ONLY_FILES = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # Follow no link, and wait for no pipe.
_room: dict[Path, int] = {}  # How much more this process may write to a folder before it looks at its size.


def cache_folder() -> Path:
    folder = os.environ.get("SATGRAD_CACHE_DIR") or platformdirs.user_cache_dir("satgrad")
    return Path(folder).expanduser().absolute()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:40]


def _installation() -> Iterator[bytes]:
    """Everything but the program and the processor that decides what is generated."""
    yield f"{sys.version} {np.__version__}".encode()
    for library in ("egglog", "scipy"):  # Asking for their versions takes longer than a cached call.
        spec = util.find_spec(library)
        yield f"{spec.origin} {os.stat(spec.origin).st_ctime_ns}".encode() if spec and spec.origin else b""
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        yield from (Path(folder, name).read_bytes() for name in sorted(names) if name.endswith(".py"))


_COMPILER = _digest(b"\0".join(_installation()))  # Now, in case an upgrade replaces the files under this process.


def cached(kind: str, description: str, make: Callable[[], bytes]) -> bytes:
    """The entry for a description. If there is no sound one, it is made and stored."""
    key = _digest(f"{_COMPILER} {description}".encode(errors="surrogatepass"))
    try:
        path = cache_folder() / f"{kind}_{key}"
    except (OSError, RuntimeError):  # There is no working directory, or no such home.
        return make()
    with contextlib.suppress(OSError):
        checksum, _, contents = _read(path).partition(b"\n")
        if checksum == _digest(key.encode() + contents).encode():
            return contents
    contents = make()
    with contextlib.suppress(OSError):
        _write(path, _digest(key.encode() + contents).encode() + b"\n" + contents)
    return contents


def cached_text(kind: str, description: str, make: Callable[[], str]) -> str:
    return cached(kind, description, lambda: make().encode(errors="surrogatepass")).decode(errors="surrogatepass")


def _read(path: Path) -> bytes:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _ONLY_FILES)) as file:
        status = os.fstat(file.fileno())
        # Windows has no such owners or modes. Its cache folder is within the user's private one.
        is_others = hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022)
        if is_others or not stat.S_ISREG(status.st_mode):
            raise PermissionError(path)
        if status.st_mtime < time.time() - _DAY:
            with contextlib.suppress(OSError):
                os.utime(path)  # The entries that have gone unused the longest are the first to go.
        return file.read()


def _write(path: Path, data: bytes) -> None:
    folder = path.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _room[folder] = _room.get(folder, 0) - max(len(data), _BLOCK)
    if _room[folder] < 0:
        _room[folder] = MOST_BYTES // 16
        _prune(folder, MOST_BYTES - _room[folder] - len(data))
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)  # Whole or not at all, for other processes.
    except BaseException:
        os.unlink(draft)
        raise


def _prune(folder: Path, room: int) -> None:
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            if _ENTRY.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        room -= max(size, _BLOCK)
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
