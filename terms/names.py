"""Distinct identifiers that stay close to the user's names."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *reserved}
        self._tried: Counter[str] = Counter()

    def fresh(self, hint: str | None) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]+", "", hint or "").lstrip("_0123456789") or "t"
        name = stem
        while name in self._taken or name == "t":
            self._tried[stem] += 1
            name = f"{stem}{'' if stem == 't' else '_'}{self._tried[stem]}"
        self._taken.add(name)
        return name
