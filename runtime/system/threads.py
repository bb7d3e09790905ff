"""Running the chunks of a loop on threads, on the direct route. These functions run only as machine code.

Threads are started for one loop and joined at its end. So none is ever idle or spinning, and a fork inherits no pool.
"""

from __future__ import annotations

import sys

from satgrad.runtime.system import c, frames, heap, interpreter
from satgrad.runtime.system.chunks import MOST_CHUNKS
from satgrad.runtime.system.raw import call_at, call_symbol, fetch_add, on_stack, reals, text, words

# The words that the threads share. NEXT is the first chunk that none has taken, and RUNNING counts the threads.
_NEXT, _COUNT, _WORK, _ARGUMENTS, _STOP, _RUNNING, _MUTEX = range(7)
_CONDITION, _SHARED_WORDS = _MUTEX + 8, _MUTEX + 16
# The words of a thread's own record. A context and a fault come after them.
_SHARED, _THREAD, _CHUNK, _RECORD_WORDS = range(4)
_RELEASE_ALL = heap.symbol(heap.release_all)  # The one that all kernels share, with its pool.
_POLL, _NANOSECONDS_ASLEEP = heap.symbol(interpreter.poll), 50_000_000
_PADDING = 8  # Words, so that no two records share a line of the cache.
_STACK_BYTES, _IS_LINUX, _MASK_WORDS, _ONLINE_ON_MACOS = 16 << 20, sys.platform == "linux", 64, 58


def launch(context: int, start: int, work: int, arguments: int, fault_words: int, count: int) -> int:
    """Call `work(context, arguments, chunk)` for each chunk. `start` is the address of `serve`.

    Its status, context and fault are those of the first chunk that fails, as they would be in a serial loop.
    """
    threads, size = min(_wanted_threads(), count), 8 * (_RECORD_WORDS + frames.CONTEXT_WORDS + fault_words + _PADDING)
    shared, records, attributes = on_stack(_SHARED_WORDS), c.calloc(threads, size), on_stack(16)
    if not records:
        return frames.NO_MEMORY
    state = words(shared)
    state[_NEXT], state[_COUNT], state[_WORK], state[_ARGUMENTS] = 0, count, work, arguments
    state[_STOP], state[_RUNNING] = 0, 1
    c.pthread_mutex_init(shared + 8 * _MUTEX, 0)
    c.pthread_cond_init(shared + 8 * _CONDITION, 0)
    for record in range(records, records + threads * size, size):
        words(record)[_SHARED] = shared
        reals(_context_of(record))[frames.CONTEXT_WORDS] = -1.0
        words(_context_of(record))[frames.STOP] = shared + 8 * _STOP
    outer, first = words(context), words(_context_of(records))  # This thread goes on looking for signals.
    first[frames.HEARS_SIGNALS], first[frames.LAST_CHECK] = outer[frames.HEARS_SIGNALS], outer[frames.LAST_CHECK]

    c.pthread_attr_init(attributes)
    c.pthread_attr_setstacksize(attributes, _STACK_BYTES)
    end = records + size  # Of the records in use. The others take over from a thread that cannot be started.
    for _ in range(1, threads):
        fetch_add(shared + 8 * _RUNNING, 1)
        if c.pthread_create(end + 8 * _THREAD, attributes, start, end):
            fetch_add(shared + 8 * _RUNNING, -1)
        else:
            end += size
    c.pthread_attr_destroy(attributes)
    serve(records)
    _wait(shared, _context_of(records))
    for record in range(records + size, end, size):
        c.pthread_join(words(record)[_THREAD], 0)
    c.pthread_cond_destroy(shared + 8 * _CONDITION)
    c.pthread_mutex_destroy(shared + 8 * _MUTEX)

    status, earliest = frames.DONE, count
    for record in range(records, end, size):
        own = words(_context_of(record))
        if own[frames.STATUS] and words(record)[_CHUNK] < earliest:
            status, earliest = own[frames.STATUS], words(record)[_CHUNK]
            words(context)[frames.REFUSED_BYTES] = own[frames.REFUSED_BYTES]
            for place in range(frames.CONTEXT_WORDS, frames.CONTEXT_WORDS + fault_words):
                words(context)[place] = own[place]
    outer[frames.LAST_CHECK], outer[frames.EXCEPTION] = first[frames.LAST_CHECK], first[frames.EXCEPTION]
    status = frames.INTERRUPTED if first[frames.EXCEPTION] else status
    c.free(records)
    return status


def serve(record: int) -> int:
    """Run chunks until none is left. They are taken in order, so after a failure the later ones can be skipped."""
    shared, context = words(record)[_SHARED], _context_of(record)
    state = words(shared)
    while True:
        chunk = fetch_add(shared + 8 * _NEXT, 1)
        if chunk >= state[_COUNT]:
            c.pthread_mutex_lock(shared + 8 * _MUTEX)
            fetch_add(shared + 8 * _RUNNING, -1)
            c.pthread_cond_signal(shared + 8 * _CONDITION)
            c.pthread_mutex_unlock(shared + 8 * _MUTEX)
            return 0
        status = call_at(state[_WORK], context, state[_ARGUMENTS], chunk)
        call_symbol(_RELEASE_ALL, context)
        if status:
            words(record)[_CHUNK], words(context)[frames.STATUS] = chunk, status
            fetch_add(shared + 8 * _NEXT, MOST_CHUNKS)


def _wait(shared: int, context: int) -> None:
    """Wait for the other threads, while polling. They are told to stop once a signal's handler has raised."""
    mutex, deadline = shared + 8 * _MUTEX, on_stack(2)
    while True:
        if words(context)[frames.EXCEPTION]:
            fetch_add(shared + 8 * _STOP, 1)
            return
        c.clock_gettime(0, deadline)
        nanoseconds = words(deadline)[1] + _NANOSECONDS_ASLEEP
        words(deadline)[0] += nanoseconds // 1_000_000_000
        words(deadline)[1] = nanoseconds % 1_000_000_000
        c.pthread_mutex_lock(mutex)
        if fetch_add(shared + 8 * _RUNNING, 0):
            c.pthread_cond_timedwait(shared + 8 * _CONDITION, mutex, deadline)
        c.pthread_mutex_unlock(mutex)
        if not fetch_add(shared + 8 * _RUNNING, 0):
            return
        if call_symbol(_POLL, context):
            fetch_add(shared + 8 * _NEXT, MOST_CHUNKS)


def _context_of(record: int) -> int:
    return record + 8 * _RECORD_WORDS


def _wanted_threads() -> int:
    setting = c.getenv(text("OMP_NUM_THREADS"))
    wanted: int = c.atol(setting) if setting else 0
    return wanted if wanted > 0 else max(_cores(), 1)


def _cores() -> int:
    """How many cores this process may use."""
    if _IS_LINUX:
        mask, count = on_stack(_MASK_WORDS), 0
        if not c.sched_getaffinity(0, 8 * _MASK_WORDS, mask):
            count = c.sched_cpucount(8 * _MASK_WORDS, mask)
    else:
        count = c.sysconf(_ONLINE_ON_MACOS)
    return count
