"""The front end: an interpreter of Python that, where Python would compute, writes down a term.

`trace.py` is the way in, and `calls.py` decides what each call means. Below them, each folder imports only those
before it: `source`, `core`, `arrays`, `datamodel`, `boundary`, `externs`, `python`, `libraries`, `prelude`,
`stand_ins` and `transforms`.
"""

import importlib
import pkgutil

# These modules fill the registries of functions and of stand-ins as they are imported.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if _module.name.split(".")[2] in ("libraries", "prelude", "stand_ins"):
        importlib.import_module(_module.name)
