"""Ways to time a call, for all sections."""

import contextlib
import math
import multiprocessing
import os
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

BATCH_SECONDS = 1e-3  # Shorter calls are timed in batches of about this long.
BATCHES_PER_ROUND = 3  # The first refills the processor's caches after the other contenders.
CASE_SECONDS = 1.5
MIN_ROUNDS = 3


def seconds_per_call(call, count=1):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def best_times(calls):
    """The least seconds per call, by name. They take turns, so that a noisy spell affects them alike."""
    best = dict.fromkeys(calls, math.inf)
    deadline, rounds = time.perf_counter() + CASE_SECONDS, 0
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        for name, call in calls.items():
            for _ in range(BATCHES_PER_ROUND):
                count = max(1, int(BATCH_SECONDS / best[name]))
                best[name] = min(best[name], seconds_per_call(call, count))
        rounds += 1
    return best


def in_new_process(function, *args):
    """Call a function in a new process, so that nothing compiled earlier is still in memory."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_megabytes():
    """Of this process alone. Linux's `ru_maxrss` would count the peak of its parent."""
    if sys.platform == "linux":
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


@contextlib.contextmanager
def on_all_cores():
    """Undoes `use_one_core` for satgrad's threads, for a while. Gives the number of cores."""
    pinned = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if pinned:
        os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    cores = len(os.sched_getaffinity(0)) if pinned else os.cpu_count()
    try:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(cores)):
            yield cores
    finally:
        if pinned:
            os.sched_setaffinity(0, pinned)
