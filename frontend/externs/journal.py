"""What Python has done for one call by the user, however often that call is traced and run. See Note [The journal]."""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from satgrad.frontend.externs.outcomes import Outcome
from satgrad.frontend.externs.sites import Site


class Journal:
    def __init__(self) -> None:
        self.outcomes: dict[Hashable, list[Outcome]] = defaultdict(list)
        self.lessons = Counter[Hashable]()  # How often each site has had a new outcome.
        self.holders: list[Callable[[], None]] = []  # Each makes a session let go of what it holds.
        self.entered: list[Any] = []  # The context managers that are open.
        self.files: list[io.IOBase] = []  # Those that the call has opened.
        self.kept: list[tuple[Site, Any, Callable[[Any], bool]]] = []  # Copies that Python has, and must not change.

    def release(self) -> None:
        """Let go of Python's objects at once. Some act when they die, as a progress bar or a temporary file does."""
        for let_go in self.holders:
            let_go()
        vars(self).clear()

    def flush(self) -> None:
        """Python closes a file as soon as nothing refers to it, but here the outcome of its `open` still does."""
        for file in self.files.copy():
            try:
                file.flush()
            except ValueError:  # It has been closed.
                self.files.remove(file)

    def close(self, error: BaseException | None) -> None:
        """Leave the contexts that a failure which no handler can catch has left open."""
        while self.entered:
            self.entered.pop().__exit__(error and type(error), error, None)
        self.flush()
