"""Kernels on disk. An entry is a module of generated source, beside which Numba keeps its machine code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata, resources
from pathlib import Path

import platformdirs

_PACKAGES = ("", ".egraph", ".lowering", ".rules", ".runtime", ".terms")


def cache_folder() -> Path:
    folder = os.environ.get("SATGRAD_CACHE_DIR") or platformdirs.user_cache_dir("satgrad")
    return Path(folder).expanduser().absolute()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


@functools.cache
def _compiler_version() -> str:
    """Everything but the program that decides what is generated. Numba itself keys by processor."""
    files = (file for package in _PACKAGES for file in resources.files(f"satgrad{package}").iterdir())
    sources = sorted(file.read_text(encoding="utf-8") for file in files if file.name.endswith(".py"))
    return _digest("\0".join([sys.version, *map(metadata.version, ("egglog", "numba", "numpy")), *sources]))


def cached_source(description: str, generate: Callable[[], str], stem: str = "kernel") -> tuple[str, Path | None]:
    """The source for a description, and the file that holds it, unless the cache cannot be written."""
    folder = cache_folder()
    path = folder / f"{stem}_{_digest(_compiler_version() + description)}.py"
    with contextlib.suppress(OSError, UnicodeError):
        source, _, checksum = path.read_text(encoding="utf-8").rpartition("# ")
        if checksum.strip() == _digest(source):
            return source, path

    source = generate()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, path.name)
            draft.write_text(f"{source}# {_digest(source)}\n", encoding="utf-8")
            draft.replace(path)  # Whole or not at all, for other processes.
    except OSError:
        return source, None
    return source, path
