"""A line on the terminal that says what a long compilation is doing."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

PATIENCE = 2.0  # Seconds of compiling before anything is shown.
_TICK = 0.2
_ERASE = "\r\x1b[K"


class _Compilation(threading.local):
    def __init__(self) -> None:
        self.stages: list[str] = []
        self.started = self.paused = -float("inf")


_current = _Compilation()


@contextlib.contextmanager
def stage(doing: str) -> Iterator[None]:
    """Stages nest, and those that follow closely on each other count as one compilation."""
    stages = _current.stages
    stages.append(doing)
    try:
        with _shown(stages) if len(stages) == 1 and _is_terminal() else contextlib.nullcontext():
            yield
    finally:
        stages.pop()


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):  # There may be no stderr, or a closed one.
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return False


@contextlib.contextmanager
def _shown(stages: list[str]) -> Iterator[None]:
    if time.monotonic() - _current.paused > _TICK:
        _current.started = time.monotonic()
    done = threading.Event()
    painter = threading.Thread(target=_paint, args=(stages, _current.started, done), daemon=True)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()
        _current.paused = time.monotonic()


def _paint(stages: list[str], started: float, done: threading.Event) -> None:
    if done.wait(max(started + PATIENCE - time.monotonic(), _TICK / 10)):
        return
    while not done.is_set():
        line = f"satgrad: {''.join(stages[-1:]):.60} ({time.monotonic() - started:.0f} s)"
        print(_ERASE + line, end="", file=sys.stderr, flush=True)
        done.wait(_TICK)
    print(_ERASE, end="", file=sys.stderr, flush=True)
