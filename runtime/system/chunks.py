"""Cutting a loop into chunks for threads: see Note [Chunks].

The number of chunks depends only on the sizes of the data, never on the number of threads, so a sum has the same bits
however many run. As it stands, `on_threads` is a plain range. Each back end puts such a loop on threads.
"""

from __future__ import annotations

from satgrad.runtime.ir.marks import jitable

__all__ = ["chunk_count", "chunk_span", "on_threads"]  # What a kernel may call.

# Work is counted in scalar additions. Starting a thread takes as long as some hundred thousand.
LEAST_WORK, _WORK_PER_CHUNK, _WORK_PER_TOTAL = 2e6, 1e5, 64.0
MOST_CHUNKS, _CHUNKS_AT_ANY_SIZE, _MOST_TOTALS = 64, 4, 1 << 25

on_threads = range


@jitable
def chunk_count(iterations: int, work: float, totals: int) -> int:
    """How many chunks a loop is worth. Each has `totals` running totals of its own, which take time and memory."""
    if work < LEAST_WORK:
        return 1
    worthwhile = int(min(work / (_WORK_PER_CHUNK + _WORK_PER_TOTAL * totals), MOST_CHUNKS))
    return min(iterations, worthwhile, max(_MOST_TOTALS // max(totals, 1), _CHUNKS_AT_ANY_SIZE))


@jitable
def chunk_span(iterations: int, count: int, chunk: int) -> tuple[int, int]:
    """The first iteration of a chunk, and the one after its last."""
    least, longer = iterations // count, iterations % count
    return chunk * least + min(chunk, longer), (chunk + 1) * least + min(chunk + 1, longer)
