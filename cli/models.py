"""Finding the function that `FILE.py:FUNCTION` names.

The file is run as a module, but not as `__main__`, with its own folder and its package's root on the path.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from satgrad.cli.errors import ProgramError, UsageError, described
from satgrad.terms.support.errors import suggestion


def existing(path: Path) -> Path:
    if not path.exists():
        neighbours = (str(other) for other in path.parent.glob("*"))
        raise UsageError(f"there is no file `{path}`; {suggestion(str(path), neighbours, 'check the path')}")
    if path.is_dir():
        raise UsageError(f"`{path}` is a folder; name a file")
    return path


def split_target(target: str) -> tuple[Path, str]:
    """The file, and the function's name, which is empty if it was left out."""
    file, colon, name = target.rpartition(":")
    return (Path(file), name) if colon and not Path(target).is_file() else (Path(target), "")


@contextlib.contextmanager
def loaded(target: str) -> Iterator[Callable[..., Any]]:
    """The function. Its file's neighbours stay importable throughout, since it may import them in its body."""
    path, name = split_target(target)
    root, packages = existing(path).resolve().parent, list[str]()
    while (root / "__init__.py").is_file() and root != root.parent:
        root, packages = root.parent, [root.name, *packages]
    # A file may share its name with a module that is in use, such as `random`.
    module_name = ".".join([*packages, path.stem])
    module = ModuleType(f"{module_name}_model" if module_name in sys.modules else module_name)
    module.__file__, module.__package__ = str(path), ".".join(packages)

    saved = sys.path, sys.argv
    sys.path, sys.argv = [str(path.resolve().parent), str(root), *sys.path], [str(path)]
    sys.modules[module.__name__] = module
    try:
        _execute(module, path)
        yield _function(module, name, path)
    finally:
        sys.path, sys.argv = saved
        sys.modules.pop(module.__name__, None)


def _execute(module: ModuleType, path: Path) -> None:
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        place = f"{error.filename or path}:{error.lineno or 1}"
        raise ProgramError(f"{place}: SyntaxError: {error.msg}\n    {(error.text or '').strip()}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"\n    {path}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
        raise ProgramError(f"importing {path} raised {described(error)}{place}") from None


def _function(module: ModuleType, name: str, path: Path) -> Callable[..., Any]:
    own = [key for key, x in vars(module).items() if callable(x) and getattr(x, "__module__", "") == module.__name__]
    listing = f"it defines {', '.join(own) or 'no function'}"
    if not name:
        raise UsageError(f"name a function, as in `{path}:{own[-1] if own else 'function'}`; {listing}")
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{path} has no `{name}`; {suggestion(part, dir(found), listing)}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"`{name}` is of type {type(found).__name__}, not a function; {listing}")
    function: Callable[..., Any] = found
    return function
