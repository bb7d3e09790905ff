"""The command's flags, their help text, and the checks that they make sense together."""

from __future__ import annotations

import argparse
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from satgrad.cli.errors import UsageError
from satgrad.rules.dsl.statements import TIERS
from satgrad.runtime.backends import BACKENDS, LLVM, checked_backend, default_backend
from satgrad.terms.support.errors import suggestion

PROGRAM = "saturate-and-extract"
_MODES = ("value", "grad", "jvp", "vjp", "jacobian", "hessian")
_FORMS = ("term", "python", "egglog", "html")
_EPILOG = f"""\
examples:
  {PROGRAM} model.py:garch --wrt p --types "f64[:], f64[:]"
  {PROGRAM} model.py:garch --wrt p --types "f64[:], f64[:]" --emit python -o garch_grad.py
  {PROGRAM} model.py:garch --wrt p --at '[[0.1, 0.1, 0.8], [0.3, -0.2]]'
  {PROGRAM} --expr "x * sin(y)" --wrt x,y --rules mine.rules --math algebra --explain
  {PROGRAM} --expr "x * sin(y)" --wrt x,y --mode jvp --at '[2, 0.5]' --tangent '[1, 0]'
  {PROGRAM} --check-rules mine.rules

Results go to stdout, all else to stderr.
Exit status: 0 done, 1 the program or a rule is at fault, 2 wrong usage."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("expected one argument"):
            message += "; join a value that starts with `-` to its flag, as in --expr=-x"
        raise UsageError(message)


def _one_of(*choices: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if text not in choices:
            remedy = suggestion(text, choices, f"choose from {', '.join(choices)}")
            raise argparse.ArgumentTypeError(f"there is no `{text}`; {remedy}")
        return text

    return check


def _names(text: str) -> list[str]:
    """A list of names, normalised as Python does it, so that the micro sign and the letter mu are one."""
    if not (names := unicodedata.normalize("NFKC", text).replace(",", " ").split()):
        raise argparse.ArgumentTypeError("name at least one parameter")
    return names


def _parser() -> _Parser:
    parser = _Parser(
        prog=PROGRAM,
        usage="%(prog)s (FILE.py:FUNCTION | --expr TEXT | --check-rules [FILE ...]) [options]",
        description="Differentiate a Python function or an expression, and print its term, its code or its value.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("target", nargs="?", metavar="FILE.py:FUNCTION", help="the function to compile")
    add("--expr", metavar="TEXT", help="an expression; its free names are its parameters, in order of appearance")
    add("--wrt", type=_names, action="extend", default=[], metavar="NAMES", help="the parameters to differentiate by")
    add("--mode", type=_one_of(*_MODES), help=f"{', '.join(_MODES)}; grad with --wrt, and value without")
    add("--types", help='such as "f64[:], i64"; else from --at, else from annotations, else f64')
    add("--at", metavar="JSON|FILE", help="run at these arguments: a JSON list or object, or a .json or .npz file")
    add("--tangent", metavar="JSON|FILE", help="for jvp: one entry for each name in --wrt (default: all ones)")
    add("--cotangent", metavar="JSON|FILE", help="for vjp: shaped like the value (default: all ones)")
    add("--rules", type=Path, action="append", default=[], metavar="FILE", help="add a rule file; may be repeated")
    add("--math", type=_one_of(*TIERS), metavar="TIER", help="exact, rounding, normwise (the default) or algebra")
    add("--parallel", action="store_true", help="run independent loops on threads; --explain says which")
    add("--backend", type=_one_of(*BACKENDS), help="what compiles the kernel for --at: llvm (the default) or numba")
    add("--emit", type=_one_of(*_FORMS), help="term (the default), python (without satgrad), egglog or html")
    add("--vector-math", action="store_true", help="for python: carry satgrad's faster exp, log, sin and so on")
    add("-o", "--output", type=Path, metavar="FILE", help="write to this file in place of stdout")
    add("--explain", action="store_true", help="list the rules that fired, and what was taped or recomputed")
    add("--stats", action="store_true", help="list sizes, costs, times and why saturation stopped")
    add("--check-rules", type=Path, nargs="*", metavar="FILE", help="prove or refute these rules, or the built-in ones")
    return parser


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    flags, unknown = parser.parse_known_args(argv)
    for word in unknown:
        if word.startswith("-"):
            name = word.partition("=")[0]
            remedy = suggestion(name, parser._option_string_actions, "see --help")
            raise UsageError(f"there is no flag `{name}`; {remedy}")
    if unknown and (flags.target or "").endswith(".py") and unknown[0].isidentifier():
        raise UsageError(f"join the file and the function with a colon: `{flags.target}:{unknown[0]}`")
    if unknown:
        raise UsageError(f"`{unknown[0]}` is one argument too many; put quotes around a value that has spaces")
    if flags.check_rules is not None:
        for name, value in vars(flags).items():
            if name not in ("check_rules", "rules") and value != parser.get_default(name):
                other = "a function" if name == "target" else f"--{name.replace('_', '-')}"
                raise UsageError(f"--check-rules compiles nothing, so it cannot be given with {other}")
    elif (flags.target is None) == (flags.expr is None):
        raise UsageError("give either FILE.py:FUNCTION or --expr; see --help for examples")
    if flags.vector_math and flags.emit != "python":
        raise UsageError("--vector-math needs --emit python")
    if flags.parallel and flags.emit == "python":
        raise UsageError("a module from --emit python runs on one thread; leave --parallel out")
    try:
        checked_backend(flags.backend, "--backend") if flags.backend else default_backend()
    except ValueError as error:
        raise UsageError(str(error)) from None
    if flags.backend == LLVM and flags.emit == "python" and flags.at is None:
        raise UsageError("a module from --emit python is compiled by Numba; leave --backend out")
    flags.mode = flags.mode or ("grad" if flags.wrt else "value")
    for flag, mode in (("tangent", "jvp"), ("cotangent", "vjp")):
        if getattr(flags, flag) is not None and (flags.mode != mode or flags.at is None):
            raise UsageError(f"--{flag} needs --mode {mode} and --at")
    return flags
