"""Random Python programs, for Hypothesis.

Every function takes `(x, y, m, s, p, c)`: two vectors of length n, an n by n matrix, a float, n indices and a
small int. It gives a float and a vector of length n. Each local keeps one kind, so any statement fits anywhere.
Data is compared only with odd constants, so that a tie, which rounding would decide, is a coincidence.
"""

import hashlib
import linecache
import re
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

# In a form, <name> stands for a form of that kind. The first of each kind is the simplest, and does not recurse.
LEAVES = {
    "real": ["a", "b", "s", "<vector>[<index>]", "<vector>[<index>]", "<matrix>[<index>, <index>]", "t[0]", "<number>"],
    "array": ["<vector>"],
    "table": ["<matrix>"],
    "test": ["a > <edge>", "<vector>[<index>] < <edge>", "<int> % 2 == 0", "<int> < <int>", "c > 1", "b < <edge>"],
    "vector": ["x", "y", "u", "v", "u", "v"],
    "view": ["<vector>"],
    "index": ["0", "<counter> % n", "-1", "j % n", "<inside>", "<inside>", "<inside>"],
    "int": ["c", "j", "<counter>", "<counter>", "1", "2", "n"],
}
FORMS = {
    "number": ["0.5", "-0.75", "1.0", "0.0", "2", "-1.0", "0.3"],
    "edge": ["0.137", "-0.291", "0.613"],
    "scalar": ["a", "b", "s"],
    "vector": ["x", "y", "u", "v"],
    "local": ["u", "v", "u", "v", "x", "y"],
    "matrix": ["m", "w"],
    "operator": ["+=", "-=", "*="],
    "index": [
        *LEAVES["index"],
        *("(<int>) % n", "-1 - (<int>) % n", "p[<index>]", "n - 1 - <inside>", "<inside> - 1", "min(abs(j), n - 1)"),
    ],
    "int": [*LEAVES["int"], "<int> + <int>", "<int> - <int>", "p[<index>]", "(<int>) // 2", "int(<test>)", "len(z)"],
    "trips": ["2", "n", "n", "c", "n - 1", "<inside>", "<inside> + 1", "(<int>) % 3", "c - 2"],
    "real": [
        *LEAVES["real"],
        *("(<real> + <real>)", "(<real> - <real>)", "<real> * <real>", "<real> * <real>", "(-<real>)"),
        *("math.sin(<real>)", "np.cos(<real>)", "np.tanh(<real>)", "math.atan(<real>)", "np.exp(-(<real>) ** 2)"),
        *("(<real> / (1.5 + (<real>) ** 2))", "np.log(1.5 + (<real>) ** 2)", "math.sqrt(1.0 + (<real>) ** 2)"),
        *("abs(<real> - <edge>)", "max(<real>, <edge>)", "(<real> if <test> else <real>)", "0.25 * (<int>)"),
        *("0.3 * np.sum(<array>)", "0.3 * (<array> @ <array>)", "0.3 * np.dot(<array>, <array>)", "0.3 * z.sum()"),
        *("0.1 * <table>.sum()", "<view>[<index>]", "<array>[<index>]", "<matrix>[<index>][<index>]", "z[-1]"),
        *("z[(<int>) % len(z)]", "0.3 * <vector>[<mask>].sum()", "<vector>[np.argmax(<vector>)]", "<call>[0]"),
    ],
    "test": [
        *LEAVES["test"],
        *("<real> > <edge>", "(<test> and <test>)", "(<test> or <test>)", "(not <test>)", "<int> != <int>"),
    ],
    "mask": ["x > <edge>", "<array> < <edge>", "p > 0"],
    # Length n, and may share memory with a variable.
    "view": [
        *("<vector>", "<vector>", "<vector>", "<view>[::-1]", "<vector>[:]", "<matrix>[<index>]", "t[1]"),
        *("<matrix>[:, <index>]", "(<view> if <test> else <view>)", "<matrix>.T[<index>]", "<matrix>[<index>, ::-1]"),
    ],
    "array": [
        *("<vector>", "<view>", "<view>", "<view>.copy()", "np.zeros(n)", "np.full(n, 0.5 * <real>)", "<view>[p]"),
        *("np.sin(<array>)", "np.tanh(<array>)", "(<array> * <array>)", "(<array> - <array>)", "(<real> * <array>)"),
        *("(<array> + <real>)", "(0.3 * (<table> @ <array>))", "(0.3 * <table>.sum(axis=0))", "<call>[1]"),
        *("(0.3 * np.sum(<table>, axis=1))", "np.where(<mask>, <array>, <real>)", "<matrix>[p, p[::-1]]"),
    ],
    "table": [
        *("<matrix>", "<matrix>.T", "<matrix>[::-1]", "<matrix>.copy()", "np.outer(<array>, <array>)", "<matrix>[p]"),
        *("np.sin(<table>)", "(<table> * <array>)", "(0.3 * (<table> @ <table>))", "np.zeros((n, n))"),
        *("(<table> - <vector>[:, None])", "(<matrix> if <test> else <matrix>.T)"),
    ],
    "shorter": ["1:", ":-1", ":0:-1", "-2::-1"],
    "ragged": ["<vector>[:1]", "<array>[<inside>:]", "<view>[::2]", "z[::-1]", "np.sin(z)", "np.ones(1 + j % 3) * a"],
    "statement": [
        *("<scalar> = <real>", "<scalar> = <real>", "<scalar> += <real>", "<scalar> -= <real>", "a, b = b, <real>"),
        *("<scalar> *= np.cos(<real>)", "j = (<int>) % 5", "j += 1", "<scalar> += <real>"),
        *("<vector>[<index>] = <real>", "<vector>[<index>] = <real>", "<view>[<index>] = <real>"),
        *("<vector>[<index>] += <real>", "<view>[<index>] <operator> np.sin(<real>)"),
        *("<matrix>[<index>, <index>] = <real>", "<matrix>[<index>, <index>] <operator> np.sin(<real>)"),
        *("<vector>[<index>], <vector>[<index>] = <vector>[<index>], <vector>[<index>]", "u, v = v, u", "x, u = u, x"),
        *("<local> = <view>", "<local> = <array>", "<local> = <array>", "w = <table>", "m, w = w, m"),
        *("<vector>[:] = <array>", "<vector> <operator> np.sin(<array>)", "<vector> -= <view>", "<view>.fill(<real>)"),
        *("<vector>[<shorter>] = <vector>[<shorter>]", "<view>[<shorter>] += <view>[<shorter>]"),
        *("<vector>[<index>:<index>] = <real>", "<vector>[::2] *= np.cos(<real>)", "<matrix>[<index>] = <array>"),
        *("<matrix>[:, <index>] <operator> np.sin(<array>)", "<matrix>[:] = <table>", "<matrix> -= 0.5 * <table>"),
        *("<matrix>[1:, :-1] += <matrix>[:-1, 1:]", "<vector>[p] = 1.0 * <array>", "<vector>[p] += <array>"),
        *("np.add.at(<vector>, p, 0.5 * <array>)", "<vector>[<mask>] = <real>", "<vector>[<mask>] *= 0.5"),
        *("np.multiply(<array>, np.cos(<array>), out=<view>)", "z = <ragged>", "z[0] = <real>", "z *= np.cos(<real>)"),
        *("t = (<real>, <array>)", "t = (t[0] * <real>, t[1])", "<scalar>, <local> = t", "t, a = (a, t[1]), t[0]"),
        *("t = <call>", "<scalar>, <local> = <call>", "<call>", "<scalar> += <vector>[<int>]"),
        *("<vector>[1:-1] = <vector>[2:] * <vector>[:-2]", "<scalar> += np.sum(np.sin(x[1:] - x[:-1]) * <vector>[1:])"),
        *("<matrix>[1:, 1:] = <matrix>[1:, :-1] * <matrix>[:-1, 1:]", "a += <vector>[<inside>] * x[<inside> - 1]"),
    ],
    "first": ["x", "y", "x.copy()", "np.zeros(n)", "s * y", "y[::-1]", "m[0]"],
    "first_table": ["m", "m.copy()", "np.zeros((n, n))", "m.T"],
    "share": ["a", "b", "t[0]", "math.sin(a * b)", "x[0]", "u @ v", "z.sum()", "w[-1, 0]", "np.sin(m).sum()", "s * j"],
}
HEADERS = [
    *("for {i} in range(<trips>):", "for {i} in range(n):", "for {i} in range(n - 1, -1, -1):"),
    *("for {i} in range(1, n):", "for {i} in range(0, n, 2):", "for {i} in range(<inside>, n):"),
    *("for {i}, <scalar> in enumerate(<view>):", "for {i}, <local> in enumerate(<matrix>):"),
]
START = [
    "n = len(x)",
    "a, b, j = s, 0.25, 1",
    "u, v, w = <first>, <first>, <first_table>",
    "t, z = (s, <first>), y[1:]",
]
FRAME = """

def loss(x, y, m, s, p, c):
    a, u = f(x, y, m, s, p, c)
    return a + u @ np.cos(1.0 * np.arange(len(u)))
"""


class Writer:
    """Writes a module. `choose(n)` gives a number below n; 0 always leads to the simplest text."""

    def __init__(self, choose):
        self.choose = choose
        self.helpers, self.counters, self.loops = [], [], 0

    def pick(self, options):
        return options[self.choose(len(options))]

    def fill(self, form, depth=2):
        return re.sub(r"<(\w+)>", lambda match: self.make(match[1], depth), form)

    def make(self, kind, depth):
        if kind == "inside":  # A valid index.
            return self.pick([name for name in self.counters if name[0] == "i"] or ["0", "1"])
        if kind == "counter":
            return self.pick(self.counters or ["c"])
        if kind == "call":
            if not self.helpers:
                return self.fill("(<real>, <array>)", depth - 1)
            return self.fill(f"{self.pick(self.helpers)}(<view>, <array>, <matrix>, <real>, p, <int>)", depth - 1)
        forms = LEAVES.get(kind, FORMS[kind]) if depth <= 0 else FORMS[kind]
        return self.fill(self.pick(forms), depth - 1)

    def block(self, size, depth, in_loop):
        lines = []
        while size > 0:
            inner = 1 + self.choose(size)
            kind = self.pick(["plain"] * 4 + ["for", "for", "if", "while", "exit"]) if depth < 3 else "plain"
            if kind == "plain":
                lines.append(self.fill(self.pick(FORMS["statement"]), 1 + self.choose(2)))
            elif kind == "exit":
                lines += [self.fill("if <test>:", 1), f"    {self.exit(in_loop)}"]
            elif kind == "if":
                lines += self.branch(inner, depth, in_loop)
            else:
                lines += self.loop(kind, inner, depth, in_loop)
            size -= 1 if kind in ("plain", "exit") else inner
        return lines

    def nested(self, size, depth, in_loop):
        return [f"    {line}" for line in self.block(size, depth + 1, in_loop)]

    def exit(self, in_loop):
        return self.fill(self.pick(["break", "continue"] * 2 * in_loop + ["return <real>, <array>"]), 1)

    def branch(self, size, depth, in_loop):
        lines = [self.fill("if <test>:", 1), *self.nested((size + 1) // 2, depth, in_loop)]
        if self.choose(5) == 4:
            lines.append(f"    {self.exit(in_loop)}")
        if size > 1:
            lines += [self.fill(self.pick(["else:", "elif <test>:"]), 1), *self.nested(size // 2, depth, in_loop)]
        return lines

    def loop(self, kind, size, depth, in_loop):
        self.loops += 1
        name = f"{'i' if kind == 'for' else 'k'}{self.loops}"
        if kind == "for":
            lines = [self.fill(self.pick(HEADERS).format(i=name), 1)]
        else:
            test = self.fill(self.pick([f"{name} < <trips>", f"{name} < 3 and <test>"]), 1)
            lines = [f"{name} = 0", f"while {test}:", f"    {name} += 1"]
        self.counters.append(name)
        lines += self.nested(size, depth, True)
        self.counters.pop()
        if self.choose(6) == 5:
            lines += ["else:", *self.nested(1, depth, in_loop)]
        return lines

    def function(self, name, size):
        start = [self.fill(line) for line in START]
        body = self.block(size, 0, False)
        total = " + ".join(self.make("share", 0) for _ in range(1 + self.choose(5)))
        vector = self.fill(self.pick(["u", "<view>", "u + v * x - y", "<array>"]), 1)
        lines = [*start, *body, f"return {total}, {vector}"]
        return f"\n\ndef {name}(x, y, m, s, p, c):\n" + "".join(f"    {line}\n" for line in lines)

    def module(self, size):
        text = "import math\n\nimport numpy as np\n"
        for index in range(self.pick([0, 0, 1, 1, 2])):
            text += self.function(f"helper{index}", 1 + self.choose(2))
            self.helpers.append(f"helper{index}")
        return text + self.function("f", size - self.choose(size // 2 + 1)) + FRAME


def load(source):
    """The namespace of a module with this text, which satgrad can read as if it were in a file."""
    name = f"<program {hashlib.sha1(source.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"__name__": "program"}
    exec(compile(source, name, "exec"), namespace)
    return namespace


@dataclass(frozen=True)
class Program:
    source: str
    seed: int

    def __repr__(self):
        return f"Program('''\n{self.source}''', {self.seed})"

    def points(self, count):
        """Arguments of several sizes, which share a kernel and take different paths through it."""
        random = np.random.default_rng(self.seed)
        for _ in range(count):
            n = int(random.choice([1, 2, 3, 3, 4, 5]))
            x, y, m = (random.uniform(-1, 1, shape) for shape in (n, n, (n, n)))
            yield x, y, m, random.uniform(-1, 1), random.integers(-n, n, n), int(random.integers(0, 4))


@st.composite
def programs(draw, size=6):
    source = Writer(lambda count: draw(st.integers(0, count - 1))).module(size)
    return Program(source, draw(st.integers(0, 2**16)))
