"""The forms that random programs are made of.

Every function takes PARAMETERS: vectors `x` and `y` of length n, an n by n matrix `m`, n points in space `r`, three
coefficients `q`, a float `s`, n indices `p` and a small int `c`. Each local keeps one kind, so any statement fits
anywhere. Data is compared mostly with odd constants, so that a tie which rounding would decide is a coincidence.

In a form, `<kind>` stands for a form of that kind, `<kind:A>` for the same one at each mention, and `{a|b}` for
either. A line that starts with `?` is often left out, and with it the lines under it.
"""

PARAMETERS = "x, y, m, r, q, s, p, c"

# What a function sets up, if it mentions the name; and how the name may count in its result.
LOCALS = {
    "n": ("n = len(x)", []),
    "a": ("a = s", ["a"]),
    "b": ("b = 0.25", ["b", "math.sin(b * s)"]),
    "j": ("j = 1", ["s * j"]),
    "u": ("u = <first>", ["u @ y", "u[-1]", "np.sin(u).sum()"]),
    "v": ("v = <first>", ["v @ x", "v[0]", "(v * v).sum()"]),
    "w": ("w = {m|m.copy()|np.zeros((n, n))|m.T}", ["w[-1, 0]", "np.sin(w).sum()", "(w * m).sum()"]),
    "e": ("e = {r|r.copy()|np.zeros((n, 3))|np.zeros((n, 3))}", ["(e * r).sum()", "np.sin(e).sum()"]),
    "h": ("h = {q|q.copy()|np.zeros(3)|np.ones(3)}", ["h @ q", "h[0] - h[2]"]),
    "t": ("t = (s, <first>)", ["t[0]", "t[1][0]"]),
    "z": ("z = y[1:]", ["z.sum()"]),
    "counts": ("counts = {p.copy()|np.zeros(n, int)}", ["0.01 * (counts % 7 @ y)"]),
    "flags": ("flags = {x > 0.137|np.zeros(n, bool)}", ["y[flags].sum()"]),
    "box": ("box = Box(s, <first>)", ["box.energy"]),
    "pair": ("pair = Pair(s, <first>)", ["pair.level * pair.values[0]"]),
    "d": ("d = dict(level=s, values=<first>)", ['d["level"] * d["values"][-1]']),
    "items": ("items = [s, q[0]]", ["sum(items)", "items[-1] * len(items)"]),
    "maybe": ("maybe = None", ["(s if maybe is None else maybe)"]),
    "mode": ("mode = Mode.UP", ["s * mode.value"]),
    "unit": ("unit = Scale(s)", ["unit.apply(q[1])"]),
    "g": ("g = {math.sin|lambda k: k * a|scaler(s)|lambda k: k + u[0]}", ["g(s)"]),
    "bump": ("def bump(k):\n    nonlocal a\n    a += np.sin(k * a)\n    u[0] *= np.cos(k)\n    return a", []),
}

# What a module defines, if it mentions the name.
DEFINITIONS = {
    "Box": """
        @dataclasses.dataclass
        class Box:
            level: float
            values: np.ndarray

            @property
            def energy(self):
                return self.level * self.values.sum()

            def push(self, k, amount):
                self.values[k] += amount * self.level
                self.level = np.cos(amount)""",
    "Pair": """
        class Pair(typing.NamedTuple):
            level: float
            values: np.ndarray""",
    "Mode": """
        class Mode(enum.Enum):
            UP = 1
            DOWN = 2""",
    "Scale": """
        class Scale:
            def __init__(self, by):
                self.by = by

            def apply(self, k):
                return k * self.by""",
    "Shift": """
        class Shift(Scale):
            def apply(self, k):
                return np.sin(super().apply(k)) + self.by""",
    "scaler": """
        def scaler(by):
            return lambda k: np.tanh(by * k)""",
    "twice": """
        def twice(function, k):
            return function(function(k))""",
    "pairwise": """
        def pairwise(values, last):
            for value in values:
                if value < 0.613:
                    yield value * last
                last = value""",
    "horner": """
        def horner(values, k, at):
            return 0.0 if k >= len(values) else values[k] + np.sin(at) * horner(values, k + 1, at)""",
    "smear": """
        def smear(values, k):
            if k > 0:
                values[k] = np.sin(values[k] * values[k - 1])
                smear(values, k - 1)""",
    "pulled": """
        def pulled(a, b):
            return a * np.sin(b)

        @sg.derivative(of=pulled)
        def pulled_vjp(a, b):
            return pulled(a, b), lambda ct: (ct * np.sin(b), ct * a * np.cos(b))""",
    "pushed": """
        def pushed(values, by):
            return np.tanh(by * values)

        @sg.derivative(of=pushed, kind="jvp")
        def pushed_jvp(values, by):
            out = pushed(values, by)
            return out, lambda d_values, d_by: (1.0 - out * out) * (by * d_values + d_by * values)""",
    "squared": """
        def squared(values, by):
            return by * (values @ values)

        @sg.derivative(of=squared, wrt="values")
        def squared_vjp(values, by):
            return squared(values, by), lambda ct: 2.0 * ct * by * values""",
    "running": """
        def running(values):
            return np.cumsum(values)

        @sg.transpose(of=running)
        def running_transpose(ct):
            return np.cumsum(ct[::-1])[::-1]""",
    "declared": """
        @sg.differentiable(wrt=("a", "values"))
        def declared(a, values, k):
            return np.sin(a * values[k])""",
}

# These do not recurse.
LEAVES = {
    "real": ["a", "b", "s", "<vector>[<index>]", "<vector>[<index>]", "<matrix>[<index>, <index>]", "<number>", "<q>"],
    "array": ["<vector>"],
    "table": ["<matrix>"],
    "test": ["a > <edge>", "<vector>[<index>] < <edge>", "<int> % 2 == 0", "<int> < <int>", "c > 1", "b < <edge>"],
    "view": ["<vector>"],
    "index": ["0", "<counter> % n", "-1", "j % n", "<inside>", "<inside>", "<inside>"],
    "int": ["c", "j", "<counter>", "<counter>", "1", "2", "n"],
}
CORE = {
    "number": ["0.5", "-0.75", "1.0", "0.0", "2", "-1.0", "0.3"],
    "edge": ["0.137", "-0.291", "0.613"],
    "q": ["q[0]", "q[1]", "q[2]"],
    "scalar": ["a", "b", "s"],
    "vector": ["x", "y", "u", "v"],
    "local": ["u", "v", "u", "v", "x", "y"],
    "matrix": ["m", "w"],
    "points": ["r", "r", "e"],
    "operator": ["+=", "-=", "*="],
    "store": ["=", "=", "+=", "+=", "-=", "*="],
    "smooth": ["np.sin", "np.tanh", "math.cos", "math.atan", "", ""],
    "index": [
        *LEAVES["index"],
        *("(<int>) % n", "-1 - (<int>) % n", "p[<index>]", "n - 1 - <inside>", "<inside> - 1", "min(abs(j), n - 1)"),
    ],
    "int": [*LEAVES["int"], "<int> + <int>", "<int> - <int>", "p[<index>]", "(<int>) // 2", "int(<test>)", "len(z)"],
    "iterations": ["2", "3", "n", "n", "c", "n - 1", "<inside>", "<inside> + 1", "(<int>) % 3", "c - 2"],
    "real": [
        *LEAVES["real"],
        *("(<real> + <real>)", "(<real> - <real>)", "<real> * <real>", "<real> * <real>", "(-<real>)", "t[0]"),
        *("math.sin(<real>)", "np.cos(<real>)", "np.tanh(<real>)", "math.atan(<real>)", "np.exp(-(<real>) ** 2)"),
        *("(<real> / (1.5 + (<real>) ** 2))", "np.log(1.5 + (<real>) ** 2)", "math.sqrt(1.0 + (<real>) ** 2)"),
        *("abs(<real> - <edge>)", "max(<real>, <edge>)", "(<real> if <test> else <real>)", "0.25 * (<int>)"),
        *("0.3 * np.sum(<array>)", "0.3 * (<array> @ <array>)", "0.3 * np.dot(<array>, <array>)", "0.3 * z.sum()"),
        *("0.1 * <table>.sum()", "<view>[<index>]", "<array>[<index>]", "<matrix>[<index>][<index>]", "z[-1]"),
        *("z[(<int>) % len(z)]", "0.3 * <vector>[<mask>].sum()", "<vector>[np.argmax(<vector>)]", "<call>[0]"),
        *("<masked>", "<masked>"),
    ],
    "test": [
        *LEAVES["test"],
        *("<real> > <edge>", "(<test> and <test>)", "(<test> or <test>)", "(not <test>)", "<int> != <int>"),
    ],
    # Zero meets an infinite slope or a NaN, and must absorb it.
    "masked": [
        "float(np.where(<real:A> > 0.137, np.{sqrt|log}(np.float64(<real:A>)), <q>))",
        "np.sqrt(max(<real> - 0.137, 0.0))",
        "np.sqrt(np.maximum(<vector> - 0.137, 0.0)).sum()",
    ],
    "mask": ["x > <edge>", "<array> < <edge>", "p > 0"],
    # Length n, and may share memory with a variable.
    "view": [
        *("<vector>", "<vector>", "<vector>", "<view>[::-1]", "<vector>[:]", "<matrix>[<index>]", "t[1]"),
        *("<matrix>[:, <index>]", "(<view> if <test> else <view>)", "<matrix>.T[<index>]", "<matrix>[<index>, ::-1]"),
        "<points>[:, {0|1|2|-1}]",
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
    "first": ["x", "y", "x.copy()", "np.zeros(n)", "np.zeros(n)", "s * y", "y[::-1]", "m[0]"],
    "exit": ["break", "continue"],
}
# `{i}` is a new counter, which is always a valid index.
LOOPS = [
    *("for {i} in range(<iterations>):", "for {i} in range(n):", "for {i} in range(n - 1, -1, -1):"),
    *("for {i} in range(1, n):", "for {i} in range(0, n, 2):", "for {i} in range(<inside>, n):"),
    *("for {i}, <scalar> in enumerate(<view>):", "for {i}, <local> in enumerate(<matrix>):"),
    "for {i} in sg.checkpoint(range({n|n|1, n|<iterations>}), {1|2|3|None}):",
]

# What may be put by mistake in the place of any expression.
STRAYS = [
    *("None", "True", "-1", "0", "2.5", "'x'", "()", "[]", "(s, c)", "[s, s]", "[x, y]", "{'k': s}", "...", "len"),
    *("x", "m", "p", "r", "q", "c", "x > 0", "m[None]", "x[:0]", "range(c)", "slice(1)", "np.sin", "np.float32(s)"),
]

# Each program draws on the core and on a few of these, so that it stays small and their forms meet often.
TOPICS = {
    "records": {
        "real": [
            *("box.level", "box.energy", "pair.level", "pair[0]", 'd["level"]', "unit.apply(<real>)", "unit.by"),
            "(<real> if maybe is None else maybe)",
        ],
        "view": ["box.values", "pair.values", 'd["values"]'],
        "test": ["maybe is None", "mode is Mode.UP", "isinstance(unit, Shift)"],
        "statement": [
            *("box.level <store> <real>", "box.values = <view>", "box = Box(<real>, <array>)"),
            *("box.push(<index>, <real>)", "box = dataclasses.replace(box, level=<real>)"),
            *("pair = Pair(<real>, <array>)", "pair = pair._replace(level=<real>)", "<scalar>, <local> = pair"),
            *('d["level"] <store> <real>', 'd["values"] = <array>', "d = dict(level=<real>, values=<view>)"),
            *("maybe = <real>", "maybe = None", "if maybe is not None:\n    maybe *= <real>"),
            *("unit = Shift(<real>)", "unit = Scale(<real>)", "unit.by <store> <real>", "mode = Mode.{UP|DOWN}"),
            "match mode:\n    case Mode.UP:\n        <statement>\n    case _:\n        <statement>",
            "match <int>:\n    case 0:\n        <statement>\n    case 1 if <test>:\n        <statement>",
        ],
    },
    "lists": {
        "real": [
            *("items[-1]", "items[(<int>) % len(items)]", "0.3 * sum(items)", "max(items)", "np.array(items).sum()"),
            *("sum(it * <real> for it in items)", "sum([it * its for it, its in zip(<view>, <view>) if it > <edge>])"),
        ],
        "array": ["np.array([np.sin(it * <real>) for it in <view>])"],
        "int": ["len(items)"],
        "statement": [
            *("items.append(<real>)", "items.append(<real>)", "items[{0|-1|<int>}] <store> <real>", "items.reverse()"),
            *("if len(items) > 1:\n    <scalar> += items.pop({|0})", "items.insert(<int>, <real>)", "items.sort()"),
            *("items = [it * <real> for it in items]", "items.extend([<real>, <real>])", "items = list(<view>)"),
            "for it in items:\n    <scalar> = np.sin(<real> + it)",
        ],
    },
    "functions": {
        "real": [
            *("g(<real>)", "twice(g, <real>)", "bump(<real>)", "twice(bump, <real>)", "scaler(<real>)(<real>)"),
            *("horner(<array>, 0, <real>)", "(lambda it, by=<real>: it * by)(<real>)"),
        ],
        "statement": [
            *("g = scaler(<real>)", "g = lambda it: np.sin(it * {<scalar>|<vector>[0]})", "g = np.cos", "bump(<real>)"),
            "smear(<view>, n - 1)",
        ],
    },
    "witnesses": {
        "real": ["pulled(<real>, <real>)", "0.3 * squared(<array>, <real>)", "declared(<real>, <array>, <index>)"],
        "array": ["pushed(<array>, <real>)", "(0.3 * running(<array>))"],
        "statement": ["<scalar> += <real>", "<local> = <array>", "<vector>[<index>] <store> <real>"],
    },
    "errors": {
        "real": ["math.sqrt(<real> + 0.613)", "math.log(<real> + 0.613)", "<real> / max(1, <int>)", "<vector>[<int>]"],
        "int": ["c // (<int>)"],
        "statement": [
            *("assert <test> or <test>", 'if <test> and <test>:\n    raise ValueError("no")', "b += 1.0 / (<int>)"),
            "try:\n    <statement>\n    a += <vector>[<int>]\n    <statement>\nexcept IndexError:\n    <statement>",
            "try:\n    b = math.log(<real> - <edge>)\nexcept ValueError:\n    <statement>\nelse:\n    <statement>",
            "try:\n    <statement>\nfinally:\n    <statement>",
        ],
    },
    "formulas": {
        "positive": ["(0.5 + (<real>) ** 2)", "np.exp(np.sin(<real>))", "(1.5 + np.cos(<real>))"],
        "real": [
            *("(<real>) ** {2|3|4|1|0|2.0}", "<positive> ** {-1|-2|-3|0.5|-0.5|1.5|np.sin(<real>)}"),
            *("<real> / <positive>", "1.0 / <positive>", "(<real> / <positive:A> + <real> / <positive:A>)"),
            *("<real> / {2.0|3.0|-4.0}", "(<real:A> * <real> {+|-} <real:A> * <real>)", "(<real:A> {-|+|*} <real:A>)"),
            *("{np.log|np.sqrt|np.log1p|np.log2|np.cbrt|math.lgamma}(<positive>)", "np.sqrt(<positive>) ** 2"),
            *("{np.exp|np.expm1|np.sinh|np.cosh|np.arcsinh|math.erf|np.tan}(np.sin(<real>))", "np.log(np.exp(s))"),
            *("(np.sin(<real:A>) ** 2 + np.cos(<real:A>) ** 2)", "np.exp(np.sin(<real>)) * np.exp(-<q>)"),
            *("1.0 / (1.0 + np.exp(-np.sin(<real>)))", "np.log(1.0 + np.exp(np.sin(<real>)))", "-(-<real>)"),
            *("{np.hypot|np.arctan2|np.logaddexp}(<real>, <positive>)", "np.log(<positive> {*|/} <positive>)"),
            *("{min|max|np.minimum|np.maximum}(<real>, <real>)", "np.sqrt((<real>) ** 2 + 0.1)", "abs(<positive>)"),
            *("np.clip(<real>, -0.291, 0.613)", "(<real> + 0.137) % 0.613", "(<real> * <number> * <number>)"),
        ],
        "statement": ["<scalar> <store> <real>", "<vector>[<index>] <store> <real>"],
    },
    "integers": {
        "int": [
            *("((<int>) {&|^|+|*} (<int>))", "((<int>) {//|%} {3|-2|-3})", "((<int>) {<<|>>} {1|c})", "abs(<int>)"),
            *("{min|max}(<int>, <int>)", "{int|round|math.floor|math.ceil}(<edge> + np.sin(<real>))", "(~(<int>))"),
            *("<whole>[<index>]", "<whole>.{sum|max|argmin}()", "(<mask>).sum()", "divmod(<int>, {2|-3})[{0|1}]"),
        ],
        "whole": ["p", "counts", "(p {*|+|%} {2|-3})", "np.arange(n)", "p.astype(np.{int8|int32|uint8}).astype(int)"],
        "mask": ["flags", "~flags", "(<whole> {<|==|!=} <int>)", "(flags {&|^} (x > <edge>))"],
        "test": ["flags[<index>]", "(<mask>).{any|all}()", "<int> in (0, 2)", "0 <= <int> < n"],
        "real": ["(<int>) / 4", "<real> * flags[<index>]", "np.sin(<real>) ** (c + 1)", "0.25 * (<int>)"],
        "array": ["(0.1 * (<whole> % 7) * <array>)", "<view>[<whole> % n]", "((<mask>) * <array>)"],
        "statement": [
            *("counts[<index>] {=|+=|-=} <int>", "counts[:] = <whole>", "flags[<index>] = <test>", "flags = <mask>"),
            *("j = (<int>) % 7 - 3", "<scalar> += <real>", "<vector>[<mask>] <store> <real>"),
        ],
    },
    "iterators": {
        "sequence": [
            *("<view>", "reversed(<view>)", "pairwise(<view>, <real>)", "itertools.chain(<view>, q)", "sorted(<view>)"),
            *("itertools.accumulate(<view>)", "itertools.islice(pairwise(<view>, <real>), c)", "(<real>, <real>)"),
        ],
        "real": ["0.3 * sum(<sequence>)", "0.3 * sum(it * <real> for it in <sequence>)", "max(<sequence>, default=s)"],
        "statement": [
            "for it in <sequence>:\n    <scalar> = np.sin(<real> + it)\n    if <test>:\n        <exit>",
            "for it, its in zip(<view>, <sequence>):\n    <vector>[<index>] <store> np.sin(it * its)",
            *("a, b, s = {q|h|<points>[<index>]}", "<scalar> += <real>"),
        ],
    },
    "library": {
        "regular": ["(np.sin(<table>) + (n + 1.0) * np.eye(n))"],
        "real": [
            *("np.{mean|max|min|var|prod}(<array>)", "np.linalg.norm(<array> + 2.137)", "np.trace(<table>)"),
            *("np.linalg.slogdet(<regular>)[1]", "np.diff(<array>).sum()", "<table>.{ravel|flatten}()[<inside>]"),
            *("np.concatenate([<array>, <ragged>])[<inside> + 1]", "np.stack([<array>, <array>])[c % 2, <index>]"),
        ],
        "view": ["<matrix>.copy().reshape(-1)[:: n + 1]", "np.flip(<view>)", "np.swapaxes(<matrix>, 0, 1)[<index>]"],
        "array": [
            *("np.{cumsum|cumprod|sort}(np.sin(<array>))", "np.roll(<array>, <int>)", "np.diag(<table>).copy()"),
            *("<table>.{max|min|mean}(axis={0|1})", "np.linalg.solve(<regular>, <array>)", "(<points> @ h)"),
            *('np.einsum("{ij,j|ji,j|ii,i|ij,i}->i", <table>, <array>)', "np.maximum(<array>, <edge>)"),
            *("np.linspace(<real>, <real>, n)", "np.cross(<points>, h)[:, 1]", "np.pad(<array>, 1)[2:]"),
            "np.sqrt(0.1 + (<points> ** 2).sum(axis=1))",
        ],
        "table": [
            *("np.{tril|triu}(<table>)", "np.diag(<array>)", "np.linalg.inv(<regular>)", "(<points> @ <points>.T)"),
            *("np.cumsum(<table>, axis={0|1})", "((r[:, None] - <points>[None]) ** 2).sum(axis=-1)"),
            "np.linalg.cholesky(<matrix:A> @ <matrix:A>.T + np.eye(n))",
        ],
    },
    # Each guard keeps an operation from a matrix that is singular, or whose shape does not fit.
    "matrices": {
        "square": ["if n == 3", "for it in range(int(n == 3))"],
        "definite": ["if np.isfinite(w).all() and np.linalg.eigvalsh(w)[0] > 0.137"],
        "sturdy": ["if abs(np.linalg.det(w)) > 0.137", "for it in range(int(abs(np.linalg.det(w)) > 0.137))"],
        "table": ["np.outer(<array>, <array>)", "np.zeros((n, n))", "(<matrix> @ <matrix>.T)"],
        "statement": [
            "<square>:\n    <scalar> += np.sin(<points> @ {<matrix>|<matrix>.T|<points>}).sum()",
            "<square>:\n    w = {<matrix>.T @ <points>.T|<points> @ <matrix>}",
            "<square>:\n    <scalar> += np.sin(np.linalg.det(<points>))",
            "<square>:\n    <local> = np.linalg.solve(np.sin(<matrix>) + (n + 1.0) * np.eye(n), h)",
            "<sturdy>:\n    <local> = np.linalg.solve({w|w.T}, <view>)",
            "<sturdy>:\n    <scalar> += np.sin(np.linalg.{inv(w).sum()|slogdet(w)[1]|solve(w, <matrix>).sum()})",
            "<definite>:\n    <scalar> += np.sin(np.linalg.cholesky(w)).sum()",
        ],
    },
}
