"""From Python to terms: an interpreter that, where Python would compute, writes down a term."""

import importlib
import pkgutil

# These modules fill the table of functions as they are imported.
for _module in pkgutil.iter_modules(__path__):
    if _module.name.startswith(("numpy_", "scipy_", "prelude_")):
        importlib.import_module(f"{__name__}.{_module.name}")
