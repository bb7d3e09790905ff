"""From Python to terms: an interpreter that, where Python would compute, writes down a term."""

import importlib
import pkgutil

# These modules fill the table of functions as they are imported.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if _module.name.split(".")[2] in ("libraries", "prelude"):
        importlib.import_module(_module.name)
