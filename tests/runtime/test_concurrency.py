"""Threads and forked children share no tape, and memory is given back."""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.oracles import program

import satgrad as sg
from satgrad.driver import dispatch
from satgrad.egraph.engine import worker
from satgrad.runtime.compiling import compiling
from satgrad.runtime.system import heap

pytestmark = pytest.mark.compiled
measures_memory = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
MEGABYTE = 2**20


def orbit(x, steps):
    """Its tape has a number for each step, and grows as it goes."""
    y, k = x[0], 0
    while k < steps:
        y, k = y + 1e-4 * x[1] * y / (1 + y * y), k + 1
    if y > 1e6:
        raise ValueError("it has escaped")
    return y


def slope_at(start, steps):
    """By x[0], without a tape."""
    return sg.jvp(orbit, (np.array([start, 1.0]), steps), (np.array([1.0, 0.0]), None))[1]


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_kernel_releases_the_gil(backend):
    """No thread is made to give way, so the other one can run only if the kernel lets go."""
    slope, x, ticks, go = sg.grad(orbit), np.array([0.3, 1e-3]), [], threading.Event()
    slope(x, 1), slope(x, 1)
    (other := threading.Thread(target=lambda: ticks.append(go.wait()))).start()
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        has_run = any(slope(x, 100_000) is not None and ticks for _ in range(2000))
    finally:
        sys.setswitchinterval(usual)
    other.join()
    assert has_run


def test_concurrent_first_calls_and_calls(monkeypatch, backend):
    traces, trace = [], dispatch.trace
    monkeypatch.setattr(dispatch, "trace", lambda *args: traces.append(args) or trace(*args))
    slope, barrier = sg.grad(orbit), threading.Barrier(6)

    def work(k):
        barrier.wait()
        return {slope(np.array([0.1 * k, 1.0]), 5000 * (k + 1))[0] for _ in range(30)}

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(work, range(6)))
    assert len(traces) == 1
    for k, (only,) in enumerate(found):
        assert only == pytest.approx(slope_at(0.1 * k, 5000 * (k + 1)), rel=1e-9)


def test_compiling_never_waits_for_a_generator():
    """The thread that has the generator may itself be waiting to compile."""
    generator, draw = np.random.default_rng(0), sg.jit(lambda generator: generator.random())
    with ThreadPoolExecutor(1) as pool, generator.bit_generator.lock:
        assert pool.submit(draw.inspect, generator).result(120).source
    assert draw(generator) == np.random.default_rng(0).random()


def test_live_pullbacks_keep_their_own_tapes():
    starts = 0.1, 0.5, 2.0
    pullbacks = [sg.vjp(orbit, np.array([start, 1.0]), 20_000)[1] for start in starts]
    sg.grad(orbit)(np.ones(2), 20_000)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda pullback: pullback(1.0)[0][0], pullbacks * 4))
    assert found == pytest.approx([slope_at(start, 20_000) for start in starts] * 4, rel=1e-9)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_other_threads_run_and_compile(backend):
    slope, x, stop, has_lock = sg.grad(orbit), np.array([0.3, 1.0]), threading.Event(), threading.Event()
    wanted = slope(x, 50_000)

    def run():
        while not stop.is_set():
            assert (slope(x, 50_000) == wanted).all()

    def compile_another():
        with compiling():
            has_lock.set()
            return sg.grad(program("x", "x**5"))(1.0)

    def in_child():
        signal.alarm(100)  # If it hangs, it then says where.
        faulthandler.register(signal.SIGALRM, sys.__stderr__)
        assert (slope(x, 50_000) == wanted).all() and sg.grad(program("x", "x**7"))(1.0) == 7.0

    with ThreadPoolExecutor(2) as pool:
        running, compiled = pool.submit(run), pool.submit(compile_another)
        has_lock.wait()
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(120)
        stop.set()
    assert (child.exitcode, compiled.result(), running.result()) == (0, 5.0, None)


@measures_memory
def test_a_large_tape_is_given_back():
    slope, x = sg.grad(orbit), np.array([0.3, 1e-3])
    slope(x, 10)
    before = resident()
    slope(x, int(1.9 * heap.POOL_BYTES / 8))
    assert resident() - before < 1.4 * heap.POOL_BYTES


@measures_memory
def test_memory_is_flat_over_a_million_calls_and_many_failures(backend):
    slope, x, far = sg.value_and_grad(orbit), np.array([0.3, 1.0]), np.array([1e7, 1.0])

    def work(count):
        for _ in range(count):
            slope(x, 3)
        for _ in range(count // 500):
            with pytest.raises(ValueError, match="escaped"):
                slope(far, 3000)

    work(1000)
    before = resident()
    work(10**6)
    assert resident() - before < 4 * MEGABYTE


@measures_memory
def test_a_loop_frees_its_temporaries_as_it_goes():
    f = program("x, n", "for k in range(n):\n    x = np.ones(100_000 + k) * x[0] if k % 3 else x\nreturn x[0]")
    compiled = sg.jit(f)
    compiled(np.ones(3), 3)
    before = resident()
    assert compiled(np.ones(3), 300) == 1.0
    assert resident() - before < 30 * MEGABYTE  # What it had held at once would now be in the pool.


def growth_over_compilations(warm, count):
    """In bytes and in threads."""
    found = []
    for numbers in range(warm), range(warm, warm + count):
        for k in numbers:
            assert sg.grad(program("x", f"x * x * {k}.5"))(1.0) == 2 * k + 1
        found.append(np.array([resident(), threading.active_count()]))
    return found[1] - found[0]


@pytest.fixture
def nothing_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(dispatch, "_MOST_SPECIALISATIONS", 2)


@measures_memory
@pytest.mark.direct
def test_memory_is_flat_over_many_compilations(nothing_is_kept):
    memory, threads = growth_over_compilations(8, 24)
    assert memory < 4 * MEGABYTE and threads <= 0  # A kernel that stayed would take a fifth of a megabyte.


def helpers():
    return [each._process.pid for each in gc.get_objects() if type(each) is worker._Helper]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@measures_memory
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_memory_is_flat_in_a_forked_pool_which_leaves_no_process_behind(nothing_is_kept, capfd):
    assert sg.grad(program("x", "x * x"))(2.0) == 4.0
    with multiprocessing.get_context("fork").Pool(1) as pool:
        memory, threads = pool.apply_async(growth_over_compilations, (2, 4)).get(120)
        started = pool.apply(helpers)
    assert memory < 20 * MEGABYTE and threads <= 0 and len(started) <= 1
    assert not all(time.sleep(0.02) or any(map(is_running, started)) for _ in range(3000))
    assert not capfd.readouterr().err


def test_old_kernels_are_dropped_and_their_results_live_on(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_SPECIALISATIONS", 2)
    results, kernels = [], []
    for k in range(4):
        compiled = sg.jit(program("x", f"x + {k}"))
        results.append(compiled(np.zeros(5000)))
        kernels.append(weakref.ref(compiled._specialised(np.zeros(1))[0].first))
    gc.collect()
    assert [kernel() is None for kernel in kernels] == [True, True, False, False]
    assert [result.mean() for result in results] == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("place", [0, 9], ids=["returns", "raises"])
def test_a_call_keeps_what_another_thread_wrote_to_other_elements(dtype, place):
    out = np.zeros(3, dtype)
    with ThreadPoolExecutor(1) as pool:

        @sg.opaque
        def meanwhile(x):
            if not out[2]:
                pool.submit(out.__setitem__, 2, 7.0).result()
            return x

        @sg.jit
        def fill(out, x, place):
            out[1] = x
            out[place] = meanwhile(x)

        pool.submit(int).result()
        with pytest.raises(IndexError) if place else contextlib.nullcontext():
            fill(out, 1.0, place)
    assert out.tolist() == [0 if place else 1, 1, 7]
