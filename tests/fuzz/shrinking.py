"""Making a failing program small, by deleting and simplifying its parts for as long as it fails in the same way."""

import ast
import copy
from dataclasses import replace

from fuzz.programs import LOSS, mentions


def shrunk(case, still_fails, attempts):
    """The smallest case that is found in so many attempts."""
    for plainer in (
        {"on_both": False},
        {"is_compiled": False},
        {"is_perturbed": False},
        {"options": {}},
        {"check": "value"},
    ):
        if (candidate := replace(case, **plainer)) != case and still_fails(candidate):
            case = candidate
    tried, place, has_shrunk = {case.source}, 0, False
    while len(tried) <= attempts:
        sources = list(_smaller(case.source))
        if place >= len(sources):
            if not has_shrunk:
                break
            place, has_shrunk = 0, False
        elif sources[place] not in tried and still_fails(candidate := replace(case, source=sources[place])):
            case, has_shrunk = candidate, True
        else:
            tried.add(sources[place])
            place += 1
    return case


def _smaller(source):
    """Programs with one part less: first statements, from the last, and then expressions, from the outermost."""
    tree = ast.parse(source.replace(LOSS, "\n"))
    for block in _blocks(tree):
        for index, statement in reversed(list(enumerate(block))):
            is_compound = isinstance(statement, ast.If | ast.For | ast.While | ast.Try)
            for rest in [[], *(filter(None, [statement.body, statement.orelse]) if is_compound else ())]:
                whole, block[index : index + 1] = copy.copy(block), rest or [ast.Pass()] * (len(block) == 1)
                text, block[:] = ast.unparse(tree), whole
                if rest or not _is_needed(statement, text):
                    yield text + "\n" + LOSS
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            for index, part in enumerate(value if isinstance(value, list) else [value]):
                for simpler in _simpler(part):
                    changed = [*value[:index], simpler, *value[index + 1 :]] if isinstance(value, list) else simpler
                    setattr(parent, name, changed)
                    yield ast.unparse(tree) + "\n" + LOSS
                    setattr(parent, name, value)


def _blocks(tree):
    fields = (getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse"))
    return [block for block in fields if isinstance(block, list)]


def _is_needed(statement, rest):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return mentions(rest + LOSS, statement.name)
    return isinstance(statement, ast.Pass)


def _simpler(part):
    match part:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.BoolOp(_, operands) | ast.Call(_, operands):
            return [*operands[:2], *[ast.Name("s")] * isinstance(part, ast.Call)]
        case ast.UnaryOp(_, operand) if not isinstance(operand, ast.Constant):
            return [operand]
        case ast.Subscript(whole, _, ast.Load()):
            return [ast.Name("s"), whole]
    return []
