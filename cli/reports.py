"""Results as JSON, and statistics as a table."""

from __future__ import annotations

import enum
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.boundary.trees import children
from satgrad.inspection.explain import columns


def result_json(result: Any, mode: str, wrt: Sequence[str]) -> str:
    if mode == "value":
        return json.dumps({"value": _plain(result)})
    value, derivative = result
    if mode in ("grad", "vjp"):
        derivative = dict(zip(wrt, derivative if len(wrt) > 1 else [derivative], strict=True))
    return json.dumps(_plain({"value": value, mode: derivative}))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # As a string, since strict parsers refuse a bare NaN.
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    parts = children(value)
    return str(value) if parts is None else {str(key): _plain(part) for key, part in parts.items()}


def stats_table(stats: Mapping[str, Any]) -> str:
    rows = [["stage", "function", "rounds", "e-graph rows", "nodes in", "nodes out", "cost", "seconds", "stop reason"]]
    for stage in stats["stages"]:
        counts = (str(stage[key]) for key in ("iterations", "rows", "nodes_before", "nodes_after"))
        figures = f"{stage['cost']:.1f}", f"{stage['seconds']:.3f}"
        rows.append([stage["stage"], stage["function"], *counts, *figures, stage["stop_reason"]])
    total = f"{stats['nodes']} nodes, cost {stats['cost']:.1f}, {stats['seconds']:.3f} seconds: {stats['stop_reason']}"
    return "\n".join([*columns(rows), f"extracted {total}", *stats["limits"]])
