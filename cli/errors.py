"""The command line's errors, for a wrong command and for a fault in the user's program, shown without a traceback."""

from __future__ import annotations

from satgrad import CompileError


class UsageError(Exception):
    """The command line is at fault: exit status 2."""


class ProgramError(Exception):
    """The user's program is at fault: exit status 1."""


def described(error: BaseException) -> str:
    if isinstance(error, CompileError | UsageError | ProgramError):
        return str(error)
    headline = type(error).__name__ + (f": {error}" if str(error) else "")
    return "\n    ".join([headline, *getattr(error, "__notes__", ())])
