"""The memory of running kernels, on the direct route. These functions run only as machine code.

Each call has a context, which lists the blocks that it has allocated, so that it can free them however it ends.
Large blocks then wait in a pool: fresh memory from the system costs a page fault every few kilobytes.
"""

from __future__ import annotations

import sys
from typing import Any

from satgrad.runtime.system import c
from satgrad.runtime.system.frames import ALLOCATIONS, FIRST_BLOCK, REFUSED_BYTES
from satgrad.runtime.system.raw import exchange, static, words

# The words of the header that comes before a block. LINK is the address of the word that points to the block.
ORIGIN, CAPACITY, LINK, NEXT, OWNER = range(5)
ALIGNMENT = 64

POOL_BYTES, _POOL_BLOCKS, _SMALLEST_POOLED = 256 << 20, 256, 16 << 10
_LOCK, _COUNT, _BYTES, _BLOCKS = range(4)  # The words of the pool. Its oldest block comes first.
_POOL_WORDS = _BLOCKS + _POOL_BLOCKS
_PAGE, _SMALLEST_HUGE, _MADV_HUGEPAGE = 4096, 4 << 20, 14
_IS_LINUX = sys.platform == "linux"


def symbol(function: Any) -> str:
    return f"satgrad.{function.__name__}"


def header(block: int) -> int:
    return block - ALIGNMENT


def allocate(context: int, size: int) -> int:
    """A new block on the context's list, or zero if there is no memory."""
    block = _from_pool(size) if size >= _SMALLEST_POOLED else 0
    block = block or _from_system(size)
    state = words(context)
    if not block:
        state[REFUSED_BYTES] = size
        return 0
    fields, first = words(header(block)), state[FIRST_BLOCK]
    fields[LINK], fields[NEXT], fields[OWNER] = context + 8 * FIRST_BLOCK, first, 0
    if first:
        words(header(first))[LINK] = header(block) + 8 * NEXT
    state[FIRST_BLOCK] = block
    state[ALLOCATIONS] += 1
    return block


def detach(block: int) -> None:
    """Take a block off its context's list."""
    fields = words(header(block))
    words(fields[LINK])[0] = fields[NEXT]
    if fields[NEXT]:
        words(header(fields[NEXT]))[LINK] = fields[LINK]


def release(block: int) -> None:
    if block:
        detach(block)
        discard(block)


def release_all(context: int) -> None:
    while words(context)[FIRST_BLOCK]:
        release(words(context)[FIRST_BLOCK])


def _from_system(size: int) -> int:
    if _SMALLEST_POOLED <= size <= POOL_BYTES:  # With room to spare, it can also serve a slightly larger array.
        step = _SMALLEST_POOLED >> 3
        while step << 4 <= size:
            step <<= 1
        size = (size + step - 1) & -step
    origin: int = c.malloc(size + 2 * ALIGNMENT) if 0 <= size < 1 << 62 else 0
    if not origin:
        return 0
    block = (origin + 2 * ALIGNMENT) & -ALIGNMENT
    words(header(block))[ORIGIN], words(header(block))[CAPACITY] = origin, size
    if _IS_LINUX:  # noqa: SIM102 - decided while compiling
        if size >= _SMALLEST_HUGE:
            c.madvise((block + _PAGE) & -_PAGE, size - _PAGE, _MADV_HUGEPAGE)
    return block


# Nobody waits for the pool's lock, so a fork cannot leave it held against a child: they go to the system instead.


def _from_pool(size: int) -> int:
    pool, block = static("pool", _POOL_WORDS), 0
    if exchange(pool, 1):
        return 0
    for place in range(words(pool)[_COUNT] - 1, -1, -1):
        if 0 <= words(header(words(pool)[_BLOCKS + place]))[CAPACITY] - size <= size >> 2:
            block = _take(pool, place)
            break
    exchange(pool, 0)
    return block


def _take(address: int, place: int) -> int:
    pool, slot = words(address), address + 8 * (_BLOCKS + place)
    block: int = pool[_BLOCKS + place]
    pool[_COUNT] -= 1
    pool[_BYTES] -= words(header(block))[CAPACITY]
    c.memmove(slot, slot + 8, 8 * (pool[_COUNT] - place))
    return block


def discard(block: int) -> None:
    """Free a block that is on no list."""
    address, size = static("pool", _POOL_WORDS), words(header(block))[CAPACITY]
    if not _SMALLEST_POOLED <= size <= POOL_BYTES or exchange(address, 1):
        c.free(words(header(block))[ORIGIN])
        return
    pool = words(address)
    while pool[_COUNT] == _POOL_BLOCKS or pool[_BYTES] + size > POOL_BYTES:
        c.free(words(header(_take(address, 0)))[ORIGIN])
    pool[_BLOCKS + pool[_COUNT]] = block
    pool[_COUNT] += 1
    pool[_BYTES] += size
    exchange(address, 0)
