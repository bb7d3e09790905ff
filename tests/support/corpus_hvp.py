"""Check `hvp` against finite differences of the gradient, on a folder of programs or on some of its modules.

Each module has `cases()`: dicts with `name`, `fn`, `args` and `argnums`. Those with `grad` or `raises` are left out,
since they stand at points where differences mean nothing.
"""

import argparse
import copy
import importlib
import sys
import warnings
from pathlib import Path

import numpy as np

import satgrad as sg
from satgrad.checking import _leaves, _mapped, _tangent

STEPS = (1e-4, 1e-5, 1e-6)  # Relative to each entry. A long one may cross a kink, and a short one drowns in rounding.
TOLERANCE = 1e-6


def flat(value):
    return np.concatenate([np.ravel(leaf) for leaf in _leaves(value)]).astype(float)


def check(case):
    f, args, argnums = case["fn"], case["args"], tuple(case["argnums"])
    random, gradient = np.random.default_rng(0), sg.grad(f, argnums)

    def like(x):
        entries = np.maximum(np.abs(x), 0.1) * random.uniform(0.5, 1.5, np.shape(x))
        return entries * random.choice([-1.0, 1.0], np.shape(x))

    direction = _tangent(like, tuple(args[k] for k in argnums))

    def gradient_at(step):
        moved = list(copy.deepcopy(args))
        for k, v in zip(argnums, direction):
            moved[k] = _mapped(lambda x, dx: (x + step * dx) if np.ndim(x) else float(x + step * dx), moved[k], v)
        return flat(gradient(*moved))

    found, errors = flat(sg.hvp(f, argnums)(direction, *copy.deepcopy(args))), []
    for h in STEPS:
        wanted = (8 * (gradient_at(h) - gradient_at(-h)) - (gradient_at(2 * h) - gradient_at(-2 * h))) / (12 * h)
        allowed = TOLERANCE * np.abs(wanted).max() + 1e-14 * np.abs(gradient_at(0.0)).max() / h
        errors.append(np.abs(found - wanted).max())
        if errors[-1] <= allowed:
            return
    raise AssertionError(f"off by {min(errors):.2e}, where the largest entry is {np.abs(wanted).max():.2e}")


def cases(paths, keyword):
    for path in (module for each in paths for module in (sorted(each.glob("*.py")) if each.is_dir() else [each])):
        sys.path.insert(0, str(path.parent))
        for case in importlib.import_module(path.stem).cases():
            if keyword in case["name"] and not case.keys() & {"grad", "raises"}:
                yield f"{path.stem}.{case['name']}", case


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, help="folders of modules, or modules")
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    options, passed, failed = parser.parse_args(), 0, 0
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    for name, case in cases(options.paths, options.k):
        try:
            check(case)
            passed += 1
        except Exception as error:
            failed += 1
            print("FAIL", name, " ".join(f"{type(error).__name__}: {error}".split())[:300], flush=True)
    print(f"hvp: {passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
