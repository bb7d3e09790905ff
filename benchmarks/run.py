"""Run the benchmarks, on one core.

A section is a module in this folder, listed in SECTIONS, with a function `run(keyword)`. That prints the
results of its cases whose names contain the keyword, and returns whether they were all right.
"""

import argparse
import importlib
import os
import sys

SECTIONS = (
    "gradients",
    "starting",
    "backends",
    "kinds",
    "models",
    "overheads",
    "formulas",
    "calls",
    "externs",
    "linalg",
    "sparse",
    "arrays",
    "higher",
    "ties",
    "checkpoints",
    "parallel",
    "passes",
)
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"),
)


def use_one_core():
    """The libraries read these settings on import, so sections are imported afterwards."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    else:
        print("warning: cannot pin to one core here", file=sys.stderr)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["JAX_ENABLE_X64"] = "1"
    # With one core, handing work to another thread only adds latency.
    os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "0"
    # OpenBLAS is to pick the kernels that suit this processor, and JAX is to start with no cache.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR"):
        os.environ.pop(name, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="NAME", help=f"part of a section's name: {', '.join(SECTIONS)}")
    parser.add_argument("-k", default="", metavar="TEXT", help="run only the cases whose names contain this")
    options = parser.parse_args()
    for name in options.sections:
        if not any(name in section for section in SECTIONS):
            parser.error(f"no section's name contains {name!r}; there are: {', '.join(SECTIONS)}")

    use_one_core()
    passed = True
    for section in SECTIONS:
        if any(name in section for name in options.sections or [""]):
            module = importlib.import_module(section)
            print(f"\n{section}: {module.__doc__}", flush=True)
            passed &= module.run(options.k)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
