"""Reading the data of `--at`, `--tangent` and `--cotangent`, and matching it to names."""

from __future__ import annotations

import json
import re
import sys
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from satgrad.cli.errors import UsageError
from satgrad.cli.models import existing
from satgrad.terms.support.errors import suggestion


class Archive(dict[str, Any]):
    """The arrays of a `.npz` file, which may hold more than a function needs."""


def data_file(text: str) -> Path | None:
    return Path(text) if text.lower().endswith((".json", ".npz")) else None


def read_data(text: str, flag: str) -> Any:
    path = data_file(text)
    if path and path.suffix.lower() == ".npz":
        return _archive(existing(path), flag)
    try:
        return json.loads(existing(path).read_bytes() if path else text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        remedy = "" if path else "; give a JSON list such as '[[0.1, 0.2], 3]', or a .json or .npz file"
        raise UsageError(f"{flag}: {path or 'this'} cannot be read as JSON: {_fault(error)}{remedy}") from None


def _fault(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if not error.doc.strip():
        return "it is empty"
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].partition("\n")[0].strip()
    if before.endswith(",") and after[:1] in ("]", "}"):
        return f"line {error.lineno} has `{after[0]}` after a comma; remove the comma"
    return f"{error}, at `{after[:40]}`" if after else f"{error}, where it ends"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{key}` is given twice")
        found[key] = value
    return found


def _archive(path: Path, flag: str) -> Archive:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return Archive(arrays)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{flag}: {path} cannot be read: {error}; save arrays of numbers with np.savez") from None


def by_name(data: Any, names: Sequence[str], flag: str) -> dict[str, Any]:
    """The entries of a list in order, of an object or an archive by key, or a lone number."""
    expected = f"it takes {', '.join(names) or 'none'}"
    if not isinstance(data, dict):
        entries = data if isinstance(data, list) else [data]
        if len(entries) > len(names):
            hint = "; an array needs brackets of its own, as in [[1, 2]]" if flag != "--types" else ""
            raise UsageError(f"{flag} has {len(entries)} entries, but {expected}{hint}")
        return dict(zip(names, entries, strict=False))

    found: dict[str, Any] = {}
    for spelling, value in data.items():
        key = unicodedata.normalize("NFKC", spelling)  # As Python reads a name.
        place = re.fullmatch(r"arr_(\d+)", key) if key not in names else None
        name = names[int(place[1])] if place and int(place[1]) < len(names) else key
        if name in found:
            raise UsageError(f"{flag} gives `{name}` twice, by name and by position")
        if name in names:
            found[name] = value
        elif isinstance(data, Archive):
            print(f"{flag}: `{key}` is not used; {suggestion(key, names, expected)}", file=sys.stderr)
        else:
            raise UsageError(f"{flag}: there is no parameter `{key}`; {suggestion(key, names, expected)}")
    return found
