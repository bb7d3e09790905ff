"""Distinct Python identifiers, for printed terms and for kernels, that stay close to the names in the user's source."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *reserved}
        self._tried: Counter[str] = Counter()

    def fresh(self, hint: str | None) -> str:
        # Python reads names in this normal form, so two that differ only outside it would collide.
        stem = re.sub(r"^[\W\d_]+|\W+", "", unicodedata.normalize("NFKC", hint or ""))
        stem = stem if stem.isidentifier() else "t"
        name = stem
        while name in self._taken or name == "t":
            self._tried[stem] += 1
            name = f"{stem}{'' if stem == 't' else '_'}{self._tried[stem]}"
        self._taken.add(name)
        return name
