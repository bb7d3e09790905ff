"""Turning an exception within the compiler into an error that a user can act on.

The result is either a refusal that points to a line of the user's program, or an `InternalError` that says that the
fault is satgrad's.
"""

from __future__ import annotations

import contextlib
import dis
import platform
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib import metadata

from satgrad.terms.support.errors import CompileError, InternalError, Position
from satgrad.terms.support.limits import NESTING

_ENGINES = {"egglog", "llvmlite", "numba", "pyo3_runtime"}  # Their tracebacks mean nothing to a user.
_LIBRARIES = {"satgrad", "numpy", "scipy", "mpmath", *_ENGINES, *sys.stdlib_module_names}
_VERSIONED = ("satgrad", "egglog", "llvmlite", "numba", "numpy")


@contextlib.contextmanager
def contained(position: Callable[[], Position | None], subject: Callable[[], str]) -> Iterator[None]:
    """Turn what goes wrong in a stage of a compilation into a refusal with a position, or into an `InternalError`.

    `subject` says what is being compiled, in enough detail to do it again.
    """
    try:
        yield
    except CompileError as error:
        error.position = error.position or position()
        if not isinstance(error, InternalError):
            raise error.for_users().with_traceback(None) from None  # The compiler's frames would bury the message.
        if not hasattr(error, "__notes__"):
            error.add_note(_reproduction(subject()))
        raise
    except RecursionError:
        cause = "the program's calls, expressions or data are nested too deeply"
        raise NESTING.error(cause, "split the function, or use a loop", position()) from None
    except BaseException as error:
        packages = {_package(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)}
        is_engines = bool((packages | {_package(type(error).__module__)}) & _ENGINES)
        is_fault = isinstance(error, Exception) or type(error).__name__ == "PanicException"  # Rust's is no Exception.
        if not is_fault or isinstance(error, MemoryError) or _is_misuse(error) or not packages <= _LIBRARIES:
            raise
        fault = InternalError(f"{type(error).__name__}: {_first_line(error)}", position=position())
        fault.add_note(_reproduction(subject()))
        raise fault from (None if is_engines else error)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _is_misuse(error: BaseException) -> bool:
    """Whether this is a TypeError that was raised on purpose, as for a gradient by an int."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    is_raised = step is not None and dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, TypeError) and is_raised


def _reproduction(subject: str) -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _VERSIONED:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return f"  to reproduce: compile {subject}, with {', '.join(versions)} on {platform.machine()}"
