"""The statements that call Python through an `Extern`. `terms/externs.py` describes the exchange."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from satgrad.lowering import expressions as python
from satgrad.lowering.checks import Checks
from satgrad.lowering.expressions import Lines, Texts
from satgrad.terms.callees import Extern
from satgrad.terms.externs import DELIVER
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, REAL, Buffer


def extern_call(call: Node, extern: Extern, fields: Mapping[int, Node], texts: Texts, checks: Checks) -> Lines:
    """`fields` are the results that are read, by their places after the effect token."""
    _, address, flows, *operands = call.args

    def calling(*words: str, target: str = "") -> Lines:
        yield target + python.call("call_address", texts[address], python.tuple_display(words), "fault").code
        yield from checks.failing_if("fault[0] >= 0", [])

    def variable(place: int) -> str:
        return texts.variable(fields[place]) if place in fields else texts.fresh("unread")

    words = [str(extern.number), texts[flows].code]
    for operand in operands:
        if isinstance(operand.type, Buffer):
            lengths = (f"{texts[operand]}.shape[{axis}]" for axis in range(operand.type.rank))
            words += [f"np.ascontiguousarray({texts[operand]})", *lengths]
        else:
            words.append(texts[operand].code)
    if extern.results in ((), (REAL,)):
        yield from calling(*words, target=f"{variable(1)} = " if 1 in fields else "")
        return

    wholes, reals = texts.fresh("wholes"), texts.fresh("reals")
    size = sum(type.rank if isinstance(type, Buffer) else type is not REAL for type in extern.results)
    yield f"{wholes} = np.empty({size}, np.int64)"
    yield f"{reals} = np.empty({extern.results.count(REAL)}, np.float64)"
    yield from calling(*words, wholes, reals)
    whole, real = (map(f"{name}[{{}}]".format, itertools.count()) for name in (wholes, reals))
    arrays = []
    for place, type in enumerate(extern.results, 1):
        if isinstance(type, Buffer):
            arrays.append(variable(place))
            shape = python.tuple_display(list(itertools.islice(whole, type.rank)))
            yield f"{arrays[-1]} = np.empty({shape}, {python.DTYPES[type.element]})"
        elif (number := next(real if type is REAL else whole)) and place in fields:
            yield f"{variable(place)} = {number}{' != 0' * (type is BOOL)}"
    if arrays:
        yield from calling(str(DELIVER), *arrays)
