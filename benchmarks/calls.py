"""What structure costs: records, closures and custom derivatives at run time, and many calls at compile time."""

import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import best_times, in_new_process

import satgrad as sg


def softplus(z):
    return np.log(1.0 + np.exp(z))


@sg.derivative(of=softplus, wrt="z")
def softplus_vjp(z):
    growth = np.exp(z)
    return np.log(1.0 + growth), lambda cotangent: cotangent * (growth / (1.0 + growth))


@dataclass(frozen=True)
class Store:
    capacity: float
    recession: float


@dataclass
class Catchment:
    store: Store
    gain: float
    level: float

    def step(self, inflow, overflow):
        self.level += self.gain * inflow - overflow(self.level)
        outflow = self.store.recession * self.level
        self.level -= outflow
        return outflow


def structured(catchment, rain, flow):
    def overflow(level):
        return softplus(level - catchment.store.capacity)

    misfit = 0.0
    for inflow, observed in zip(rain, flow, strict=True):
        misfit += (catchment.step(inflow, overflow) - observed) ** 2
    return misfit


def flattened(capacity, recession, gain, level, rain, flow):
    misfit = 0.0
    for t in range(len(rain)):
        level += gain * rain[t] - np.log(1.0 + np.exp(level - capacity))
        outflow = recession * level
        level -= outflow
        misfit += (outflow - flow[t]) ** 2
    return misfit


def structure():
    rain, flow = np.random.default_rng(0).uniform(size=(2, 100_000))
    model, numbers = Catchment(Store(3.0, 0.2), 0.9, 1.0), (3.0, 0.2, 0.9, 1.0)
    by_model, by_numbers = sg.grad(structured), sg.grad(flattened, (0, 1, 2, 3))
    calls = {"structured": lambda: by_model(model, rain, flow), "flat": lambda: by_numbers(*numbers, rain, flow)}
    gradient = calls["structured"]()
    agree = np.allclose([*vars(gradient.store).values(), gradient.gain, gradient.level], calls["flat"]())
    best = best_times(calls)
    print(
        f"structure: {best['structured'] * 1e6:.0f} us with dataclasses, a closure and a custom derivative, "
        f"{best['flat'] * 1e6:.0f} us flattened by hand: {best['structured'] / best['flat']:.2f}x"
    )
    return agree


def defined(source, folder):
    path, namespace = Path(folder, "generated.py"), {"softplus": softplus, "np": np}
    path.write_text(source)
    exec(compile(source, str(path), "exec"), namespace)
    return namespace["f"]


def seconds_to_resolve(count):
    """Up to the extracted term and its source, without Numba. Every other call has a witness."""
    lines = ["def mix(pair):", "    return pair[0] * pair[1]", "def f(x, k):"]
    lines += ["    x = softplus(x)", "    x = mix((x, k))"] * (count // 2)
    with tempfile.TemporaryDirectory() as os.environ["SATGRAD_CACHE_DIR"]:
        f = defined("\n".join([*lines, "    return x\n"]), os.environ["SATGRAD_CACHE_DIR"])
        sg.grad(softplus).inspect(np.float64(1.0))  # Loads egglog and the rules.
        start = time.perf_counter()
        sg.grad(f).inspect(np.float64(0.5), np.float64(0.9))
        return time.perf_counter() - start


def many_calls():
    few, many = (in_new_process(seconds_to_resolve, count) for count in (1_000, 10_000))
    print(f"many_calls: 1,000 calls resolve in {few:.1f} s, and 10,000 in {many:.1f} s: {many / few:.1f}x")
    return True


def seconds_to_compile_chain(length):
    """To source, and then on to machine code. The call itself takes a branch that spares it 2**length calls."""
    helpers = ["def h0(x):\n    return np.sin(x)\n"]
    helpers += [f"def h{k}(x):\n    return h{k - 1}(x) + h{k - 1}(0.5 * x)\n" for k in range(1, length)]
    helpers += [f"def f(x):\n    return h{length - 1}(x) if x < -1 else h8(x)\n"]
    with tempfile.TemporaryDirectory() as os.environ["SATGRAD_CACHE_DIR"]:
        slope = sg.grad(defined("".join(helpers), os.environ["SATGRAD_CACHE_DIR"]))
        start = time.perf_counter()
        slope.inspect(0.0)
        to_source = time.perf_counter() - start
        is_right = math.isclose(slope(0.0), 1.5**8)
        return to_source, time.perf_counter() - start, is_right


def chain():
    to_source, in_all, is_right = in_new_process(seconds_to_compile_chain, 30)
    print(
        f"chain: the gradient of 30 helpers that each call the next twice compiles in {in_all:.1f} s, "
        f"of which {to_source:.1f} s to Numba source"
    )
    return is_right


def run(keyword):
    return all([case() for case in (structure, many_calls, chain) if keyword in case.__name__])  # noqa: C419
