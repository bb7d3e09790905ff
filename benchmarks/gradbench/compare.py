"""Time GradBench's derivatives at large sizes, on one core, beside the fastest of their JAX forms.

The data are synthetic. The JAX forms are those of ../shared/gradbench/jax_peers.py, when that is there.
"""

import argparse
import importlib.util
import statistics
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
PEERS = BENCHMARKS.parents[1] / "shared/gradbench/jax_peers.py"
TOLERANCE = 1e-6  # Relative to the largest entry.
ROW = "{:10} {:9} {:>14} {:>11} {:>11} {:>12}  {}"


def load_peers(path):
    if not path.exists():
        print(f"{path} is not there, so satgrad is timed alone and its results are not compared")
        return None
    spec = importlib.util.spec_from_file_location("jax_peers", path)
    peers = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(peers)
    return peers


def require_close(ours, theirs):
    import numpy as np

    if isinstance(theirs, dict):
        for key in theirs:
            require_close(ours[key], theirs[key])
    elif not (error := np.abs(np.subtract(ours, theirs)).max()) <= TOLERANCE * np.abs(theirs).max():
        raise AssertionError(f"satgrad and JAX differ by {error:.2e}")


def measure(name, data, functions, peers):
    """Print a row for each function, and return how many times as fast as JAX the fastest is."""
    from evals import EVALS
    from timing import best_times, seconds_per_call

    tasks = EVALS[name](data)
    ours = {function: tasks[function].run for function in functions}
    first = {function: seconds_per_call(call) for function, call in ours.items()}
    theirs = {form.__name__: form(data) for form in peers.DERIVATIVES[name]} if peers else {}
    outputs = [tasks[function].encode(call()) for function, call in ours.items()]
    for call in theirs.values():
        expected = peers.to_output(name, call())
        for output in outputs:
            require_close(output, expected)
    times = best_times(ours | theirs)
    form = min(theirs, key=times.get, default="")
    for function in functions:
        beside = (f"{times[form] * 1e3:.3f}", f"{times[form] / times[function]:.2f}") if form else ("-", "-")
        figures = f"{first[function]:.1f}", f"{times[function] * 1e3:.3f}", *beside
        print(ROW.format(name, function, *figures, form), flush=True)
    return times[form] / min(map(times.get, functions)) if form else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="run only the evals whose names contain this")
    parser.add_argument("--peers", type=Path, default=PEERS, metavar="FILE", help="where jax_peers.py is")
    options = parser.parse_args()

    sys.path.append(str(BENCHMARKS))
    importlib.import_module("run").use_one_core()  # Before NumPy, Numba or JAX is imported.
    from inputs import INPUTS

    import satgrad as sg

    names = [name for name in INPUTS if options.k in name]
    if not names:
        parser.error(f"no eval's name contains {options.k!r}; there are: {', '.join(INPUTS)}")
    peers, ratios = load_peers(options.peers), {}
    print(ROW.format("eval", "function", "satgrad 1st s", "satgrad ms", "JAX ms", "JAX/satgrad", "JAX form"))
    for name in names:
        make, *functions = INPUTS[name]
        try:
            ratios[name] = measure(name, make(), functions, peers)
        except (AssertionError, sg.CompileError) as error:
            print(f"{name:10} FAILED: {error}", flush=True)
    if peers and ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        print(f"JAX/satgrad: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")
    return 0 if len(ratios) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
