"""The statements that call Python for an `Extern`, or for the routine of a user's operation.

`terms/externs.py` and `terms/python_routines.py` describe the exchanges.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from satgrad.lowering import expressions as python
from satgrad.lowering.checks import Checks
from satgrad.lowering.expressions import Lines, Text, Texts
from satgrad.terms.addresses import BY_KEY, CHECKER
from satgrad.terms.callees import Extern
from satgrad.terms.externs import DELIVER
from satgrad.terms.program import Node
from satgrad.terms.python_routines import PythonRoutine
from satgrad.terms.types import BOOL, REAL, Buffer


def _calling(address: Text | str, words: Sequence[str], checks: Checks, target: str = "") -> Lines:
    yield target + python.call("call_address", address, python.tuple_display(words), "fault").code
    yield from checks.failing_if("fault[0] >= 0", [])


def _words(operand: Node, texts: Texts) -> list[str]:
    """A number, or an array's data and lengths."""
    if not isinstance(operand.type, Buffer):
        return [texts[operand].code]
    lengths = (f"{texts[operand]}.shape[{axis}]" for axis in range(operand.type.rank))
    return [f"np.ascontiguousarray({texts[operand]})", *lengths]


def python_routine_call(routine: PythonRoutine, operands: Sequence[Node], texts: Texts, checks: Checks) -> Lines:
    """`operands` begin with the arrays for the results."""
    address, parts = texts.fresh(routine.name.text.rpartition(".")[2]), [_words(x, texts) for x in operands]
    yield from _calling(str(CHECKER), [str(routine.key), str(BY_KEY)], checks, f"{address} = ")
    yield from _calling(f"int({address})", [word for part in parts for word in (str(len(part) - 1), *part)], checks)


def extern_call(call: Node, extern: Extern, fields: Mapping[int, Node], texts: Texts, checks: Checks) -> Lines:
    """`fields` are the results that are read, by their places after the effect token."""
    _, address, flows, *operands = call.args

    def calling(*words: str, target: str = "") -> Lines:
        return _calling(texts[address], words, checks, target)

    def variable(place: int) -> str:
        return texts.variable(fields[place]) if place in fields else texts.fresh("unread")

    words = [str(extern.number), texts[flows].code, *(word for x in operands for word in _words(x, texts))]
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
