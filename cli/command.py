"""The command, from flags to an exit status.

It loads the function, finds a value for each parameter, applies the transformation that `--mode` names, and prints what
`--emit` and `--at` ask for. Every failure becomes a short message, without a traceback.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from satgrad import Rules, UnsupportedError, jit, load_rules
from satgrad.cli.arguments import bind, checked_wrt, parameters_of
from satgrad.cli.call import Call
from satgrad.cli.data import data_file
from satgrad.cli.emit.standalone import standalone_module
from satgrad.cli.errors import ProgramError, UsageError, described
from satgrad.cli.expression import expression_function
from satgrad.cli.flags import PROGRAM, parse_flags
from satgrad.cli.models import existing, loaded, split_target
from satgrad.cli.modes import name_of, transformed
from satgrad.cli.reports import result_json, stats_table


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Python reads a module as UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        flags = parse_flags(argv)
        if flags.check_rules is not None:
            from satgrad.cli.check import check_rules  # SymPy is slow to import.

            return check_rules([existing(path) for path in (*flags.rules, *flags.check_rules)])
        _check_output(flags)
        with contextlib.redirect_stdout(sys.stderr):  # What the model prints is not a result.
            texts = _results(flags)
        if flags.output:
            _write(flags.output, texts.pop(0))
        if texts:
            print(texts[0], flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:  # A kernel raises whatever its program does.
        print(f"{PROGRAM}: {described(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _results(flags: argparse.Namespace) -> list[str]:
    paths = list(map(existing, flags.rules))
    with contextlib.ExitStack() as stack:
        # The program comes first, since the rules may name its functions.
        function = stack.enter_context(loaded(flags.target)) if flags.expr is None else None
        rules = load_rules(*paths)
        if function is None:
            function = expression_function(flags.expr, rules)
        return _compile(function, rules if flags.rules else None, flags)


def _compile(function: Callable[..., Any], rules: Rules | None, flags: argparse.Namespace) -> list[str]:
    """What `--emit` asks for, and then what `--at` gives, if there is somewhere left to put it."""
    wrt = checked_wrt(flags.wrt, parameters_of(function)) if flags.wrt or flags.mode != "value" else []
    compiled = jit(function, math=flags.math, rules=rules, parallel=flags.parallel, backend=flags.backend)
    primal = Call(compiled, bind(function, wrt, flags.types, flags.at))
    texts = []
    try:
        call = transformed(primal, wrt, flags)
        if flags.at is None:
            call.refuse_certain_failure()
        if flags.emit == "python":
            texts.append(standalone_module(call, name_of(function), flags.mode, wrt, flags.vector_math))
        elif flags.emit == "egglog":
            texts.append(call.inspect().egglog())
        elif flags.emit == "html":
            texts.append(call.inspect().html())
        elif flags.emit or flags.at is None:
            texts.append(call.inspect().term.rstrip())
    except (UnsupportedError, TypeError, AttributeError) as error:
        guessed = [a.name for a in primal.arguments if a.is_made_up and a.parameter.annotation is a.parameter.empty]
        if guessed and flags.types is None:
            raise ProgramError(f"{described(error)}\n  note: {', '.join(guessed)} taken as f64; see --types") from None
        raise
    if flags.explain:
        print(call.inspect().explain(), file=sys.stderr)
    if flags.stats:
        print(stats_table(call.inspect().stats), file=sys.stderr)
    if flags.at is not None and (flags.output or not texts):
        texts.append(result_json(call.run(), flags.mode, wrt))
    return texts


def _check_output(flags: argparse.Namespace) -> None:
    data = [data_file(text) for text in (flags.at, flags.tangent, flags.cotangent) if text]
    for path in (flags.target and split_target(flags.target)[0], *flags.rules, *data):
        if path and flags.output and path.resolve() == flags.output.resolve():
            raise UsageError(f"-o would overwrite the input {path}; choose another name")


def _write(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    data = f"{text}\n".encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
            path.write_bytes(data)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"-o: {path} cannot be written: {error.strerror}") from None
