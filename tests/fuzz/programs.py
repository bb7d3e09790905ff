"""Random Python programs, made of the forms in grammar.py and shapes.py.

A module defines `f`, which gives a float and a vector of length n, and `loss`, which gives a float.
"""

import ast
import hashlib
import linecache
import re
import textwrap
from typing import Any, NamedTuple

from fuzz.grammar import CORE, DEFINITIONS, LEAVES, LOCALS, LOOPS, PARAMETERS, STRAYS, TOPICS
from fuzz.shapes import FORMS, SHAPES

IMPORTS = "import dataclasses, enum, itertools, math, typing\nimport numpy as np\nimport satgrad as sg\n"
LOSS = f"""
def loss({PARAMETERS}):
    a, u = f({PARAMETERS})
    return a + u @ y
"""
ARGUMENT_SHARES = {"x": "x[0]", "y": "np.sin(y).sum()", "m": "np.sin(m).sum()", "r": "r[0, 0]", "q": "q[1]", "s": "s"}
DEEPEST = 3


class Point(NamedTuple):
    x: Any
    y: Any
    m: Any
    r: Any
    q: Any
    s: Any
    p: Any
    c: Any


def points(random, sizes):
    """Arguments that share a kernel and take different paths through it."""
    for n in sizes:
        reals = (random.uniform(-1, 1, shape) for shape in (n, n, (n, n), (n, 3), 3, None))
        yield Point(*reals, random.integers(-n, max(n, 1), n), int(random.integers(0, 4)))


def mentions(text, name):
    return re.search(rf"(?<![\w.]){name}\b", text)


def indented(lines):
    return [f"    {line}" for line in lines]


class Writer:
    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.topics = [TOPICS[name] for name in random.sample(list(TOPICS), self.pick([0, 0, 1, 1, 1, 2]))]
        self.helpers, self.counters, self.loops = [], [], 0

    def fill(self, form, depth=1, bound=None):
        """The text of a form. `bound` has the choices that its earlier lines made."""
        bound, count = {} if bound is None else bound, 1
        while count:
            form, count = re.subn(r"\{([^{}]*\|[^{}]*)\}", lambda match: self.pick(match[1].split("|")), form)

        def part(match):
            if match[2] is None or match[0] not in bound:
                bound[match[0]] = self.make(match[1], depth)
            margin = re.match(" *", form[form.rfind("\n", 0, match.start()) + 1 :])[0]
            return bound[match[0]].replace("\n", f"\n{margin}")

        return re.sub(r"<(\w+)(:\w)?>", part, form)

    def make(self, kind, depth):
        if kind == "inside":  # A valid index.
            return self.pick([name for name in self.counters if name[0] == "i"] or ["0", "0", "1"])
        if kind == "counter":
            return self.pick(self.counters or ["c"])
        if kind == "call":
            call = f"{self.pick(self.helpers or [''])}(<view>, <array>, <matrix>, r, q, <real>, p, <int>)"
            return self.fill(call if self.helpers else "(<real>, <array>)", depth - 1)
        topical = [form for topic in self.topics for form in topic.get(kind, ())]
        forms = (LEAVES.get(kind) if depth <= 0 else None) or CORE.get(kind) or FORMS.get(kind)
        if topical and (not forms or (depth > 0 and self.random.random() < 0.5)):
            forms = topical
        return self.fill(self.pick(forms), depth - (kind != "intruder"))

    def lines(self, form, depth=1):
        return self.fill(form, depth).splitlines()

    def shape(self):
        lines, bound, outer, open_loops, skipped = [], {}, self.counters, [], None
        for line in textwrap.dedent(SHAPES[self.pick(list(SHAPES))]).strip().splitlines():
            margin = len(line) - len(line.lstrip())
            if skipped is not None and margin > skipped:
                continue
            skipped = margin if "? " in line and self.random.random() < 0.7 else None
            if skipped is None:
                open_loops = [(start, name) for start, name in open_loops if start < margin]
                self.counters = [*outer, *(name for _, name in open_loops)]
                lines += self.fill(line.replace("? ", ""), int("<intruder>" in line), bound).splitlines()
                open_loops += [(margin, name) for name in re.findall(r"^ *for \{?(\w+)", line)]
        self.counters = outer
        return lines

    def block(self, size, depth, in_loop):
        lines = []
        while size > 0:
            inner = self.random.randint(1, size)
            kind = self.pick(["plain"] * 4 + ["for", "for", "if", "while", "exit"]) if depth < DEEPEST else "plain"
            if kind == "plain":
                lines += self.lines("<statement>", self.pick([2, 3]))
            elif kind == "exit":
                lines += [self.fill("if <test>:"), f"    {self.exit(in_loop)}"]
            elif kind == "if":
                lines += self.branch(inner, depth, in_loop)
            else:
                lines += self.loop(kind, lambda: self.block(inner, depth + 1, True))
                lines += ["else:", *self.nested(1, depth, in_loop)] if self.random.random() < 0.15 else []
            size -= 1 if kind in ("plain", "exit") else inner
        return lines

    def nested(self, size, depth, in_loop):
        return indented(self.block(size, depth + 1, in_loop))

    def exit(self, in_loop):
        return self.fill(self.pick(["<exit>"] * 4 * in_loop + ["return <real>, <array>"]))

    def branch(self, size, depth, in_loop):
        lines = [self.fill("if <test>:"), *self.nested((size + 1) // 2, depth, in_loop)]
        if self.random.random() < 0.2:
            lines.append(f"    {self.exit(in_loop)}")
        if size > 1:
            lines += [self.fill("{else|elif <test>}:"), *self.nested(size // 2, depth, in_loop)]
        return lines

    def loop(self, kind, body):
        self.loops += 1
        name = f"{'i' if kind == 'for' else 'k'}{self.loops}"
        counted = f"{name} = 0\nwhile {name} < {{<iterations>|3 and <test>}}:\n    {name} += 1"
        lines = self.lines(self.pick(LOOPS).replace("{i}", name) if kind == "for" else counted)
        self.counters.append(name)
        lines += indented(body())
        self.counters.pop()
        return lines

    def shaped(self):
        """A shape, mostly by itself."""
        match self.pick(["alone"] * 5 + ["pair", "among", "among", "for", "if"]):
            case "pair":
                return [*self.shape(), *self.shape()]
            case "among":
                return [*self.block(1, DEEPEST, False), *self.shape(), *self.block(1, DEEPEST, False)]
            case "for":
                return self.loop("for", self.shape)
            case "if":
                return [self.fill("if <test>:"), *indented(self.shape())]
        return self.shape()

    def function(self, name, body):
        """The result depends on most of what the body touches, and only what is mentioned is set up."""
        text = "\n".join(body)
        shares = [self.pick(forms) for local, (_, forms) in LOCALS.items() if forms and mentions(text, local)]
        shares += [share for name, share in ARGUMENT_SHARES.items() if re.search(rf"^ *{name}\b", text, re.M)]
        total = " + ".join([share for share in shares if self.random.random() < 0.85] or shares or ["s"])
        vectors = [vector for vector in "uvx" if mentions(text, vector)] or ["y"]
        lines = [*body, self.fill(f"return {total}, {self.pick([*vectors, *vectors, '<view>', '<array>'])}")]
        for local, (start, _) in reversed(LOCALS.items()):
            if mentions("\n".join(lines), local):
                lines = [*self.lines(start), *lines]
        return "\n".join([f"\ndef {name}({PARAMETERS}):", *indented(lines), ""])

    def module(self, size):
        text = ""
        for index in range(self.pick([0, 0, 0, 0, 0, 1, 1, 2])):
            text += self.function(f"helper{index}", self.block(self.pick([1, 2]), 0, False))
            self.helpers.append(f"helper{index}")
        is_shaped = self.random.random() < 0.5
        body = self.shaped() if is_shaped else self.block(self.random.randint((size + 1) // 2, size), 0, False)
        body += self.lines("<scalar>, <local> = <call>") if self.helpers and "helper" not in str(body) else []
        text += self.function("f", body) + LOSS
        for name, definition in reversed(DEFINITIONS.items()):
            if mentions(text, name):
                text = f"{textwrap.dedent(definition)}\n{text}"
        return text


def with_mistake(source, random):
    """The program with one expression in the place of another, whatever their kinds."""
    tree = ast.parse(source.removesuffix(LOSS))
    function = tree.body[-1]
    fixed = {part for node in ast.walk(function) for part in _fixed(node)}
    places = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Name | ast.Subscript | ast.Call | ast.BinOp | ast.Constant) and node not in fixed
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and not re.fullmatch("np|math|sg", ast.unparse(node))
    ]
    target, other = random.choice(places), ast.unparse(random.choice(places))
    stray = ast.parse(random.choice([other, other, random.choice(STRAYS)]), mode="eval").body

    class Swap(ast.NodeTransformer):
        def visit(self, node):
            return stray if node is target else self.generic_visit(node)

    return ast.unparse(Swap().visit(tree)) + "\n" + LOSS


def _fixed(node):
    """What makes a `while` end, and what only a literal can be."""
    match node:
        case ast.MatchValue(literal):
            return list(ast.walk(literal))
        case ast.While(test, [step, *_]):
            return [*ast.walk(test), *ast.walk(step)]
        case ast.Assign([ast.Name(name)], start) if re.fullmatch(r"k\d+", name):
            return [start]
    return []


def load(source):
    """The namespace of a module with this text, which satgrad can read as if it were in a file."""
    source = IMPORTS + source
    name = f"<program {hashlib.sha1(source.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"__name__": __name__}
    exec(compile(source, name, "exec"), namespace)
    return namespace
