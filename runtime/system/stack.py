"""Finding the end of a thread's stack, so that a recursion can fail before it gets there."""

from __future__ import annotations

import sys
from typing import Any

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.system import c, frames
from satgrad.runtime.system.raw import on_stack, static, words

_MARGIN = 128 << 10


@jitable
def _limit_on_linux() -> Any:
    attributes, found = on_stack(16), on_stack(2)
    if c.pthread_getattr_np(c.pthread_self(), attributes):
        return 0
    c.pthread_attr_getstack(attributes, found, found + 8)
    c.pthread_attr_destroy(attributes)
    return words(found)[0] + min(_MARGIN, words(found)[1] >> 1)


@jitable
def _limit_on_macos() -> Any:
    size = c.pthread_get_stacksize_np(c.pthread_self())
    return c.pthread_get_stackaddr_np(c.pthread_self()) - size + min(_MARGIN, size >> 1)


@jitable
def _no_limit() -> Any:
    return 0


# The lowest address that this thread's stack should reach. Finding it is slow, since that may read a file.
stack_limit = {"linux": _limit_on_linux, "darwin": _limit_on_macos}.get(sys.platform, _no_limit)


# ---- The direct route keeps each thread's limit


def prepare() -> None:
    c.pthread_key_create(static("stack limit", 1), 0)


def check_stack(context: int, top: int) -> int:
    """TOO_DEEP if the stack is nearly full. Each thread looks for its limit once."""
    key = words(static("stack limit", 1))[0]
    limit = c.pthread_getspecific(key) or stack_limit()
    c.pthread_setspecific(key, limit)
    words(context)[frames.STACK_LIMIT] = ~limit
    return frames.TOO_DEEP if top < limit else frames.DONE
