"""An `import` inside a function. The module is imported while tracing, and a later call must find the same one."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys

from satgrad.frontend.core.library import implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Static, Value
from satgrad.frontend.datamodel import objects, texts
from satgrad.frontend.python.frames import Frame


def imported(frame: Frame, tree: ast.Import | ast.ImportFrom) -> None:
    tracer = frame.tracer
    for alias in tree.names:
        if isinstance(tree, ast.ImportFrom):
            source = "." * tree.level + (tree.module or "")
            module = _module(tracer, source, frame.definition.namespace.get("__package__"))
            frame.write(alias.asname or alias.name, _member(tracer, module, alias.name))
        else:
            module, root = _module(tracer, alias.name), alias.name.partition(".")[0]
            frame.write(alias.asname or root, module if alias.asname else _module(tracer, root))


@implements(importlib.import_module)
def _import_module(tracer: Tracer, name: Value, package: Value = NONE) -> Value:
    name, package = texts.known(tracer, name), texts.known(tracer, package)
    if not (isinstance(name, Static) and isinstance(name.obj, str) and isinstance(package, Static)):
        raise tracer.refuse("the name of this module is not a string", "pass its dotted name")
    return _module(tracer, name.obj, package.obj)


def _module(tracer: Tracer, name: str, package: str | None = None) -> Value:
    try:
        importlib.import_module(name := importlib.util.resolve_name(name, package))
    except ImportError as error:
        tracer.lookup(sys.modules, name)  # A later call must notice if it has been imported since.
        raise tracer.throw(type(error), str(error)) from None
    except Exception as error:
        raise tracer.refuse(f"importing `{name}` raises {error!r}", "import it outside the function") from None
    return tracer.lookup(sys.modules, name)


def _member(tracer: Tracer, module: Value, name: str) -> Value:
    """`from module import name`, which may itself be a module that is still to be imported."""
    if isinstance(module, Static):
        may_be_module = not hasattr(module.obj, name) and hasattr(module.obj, "__path__")
        if may_be_module and importlib.util.find_spec(inner := f"{module.obj.__name__}.{name}"):
            return _module(tracer, inner)
        if not objects.static_has(tracer, module.obj, name):
            raise tracer.throw(ImportError, f"cannot import name '{name}' from '{module.obj.__name__}'")
    return objects.get_attribute(tracer, module, name)
