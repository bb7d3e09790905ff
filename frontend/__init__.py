"""From Python to terms: an interpreter that, where Python would compute, writes down a term."""

# These fill the table of functions as they are imported.
from satgrad.frontend import numpy_products, numpy_reductions  # noqa: F401
