"""The loops that the compiler transforms, in the notation of grammar.py.

A transformation goes wrong on the program that only nearly has its shape. So any of the arrays may be the same
one, and `? <intruder>` may put any statement, or an exit, in the middle. A counter whose name starts with `i` is a
valid index.
"""

FORMS = {
    "intruder": ["<statement>", "<statement>", "if <test>:\n    <exit>", "if <test>:\n    <statement>"],
    "interior": ["range(1, n - 1)", "range(1, n - 1)", "range(n - 2, 0, -1)", "range(1, n - 1, 2)", "range(n - 1)"],
    "all": ["range(n)", "range(n)", "range(n)", "range(1, n)", "range(n - 1)", "range(n - 1, -1, -1)"],
    "others": ["range(i + 1, n)", "range(i + 1, n)", "range(i)", "range(n)", "range(i, n)"],
    "near": ["- 1", "+ 1", "+ 0"],
    "steps": ["range(c)", "range(3)", "range(c + 2)", "sg.checkpoint(range(2 * c + 1), {1|2|3})"],
    "element": ["<vector>[i]", "<vector>[i]", "<vector>[i] * <vector>[i]", "abs(<vector>[i])", "<matrix>[i, <index>]"],
}

SHAPES = {
    "map and sum": """
        for i in <all>:
            ? <vector>[i] <store> <smooth>(<element> * <real>)
            ? <intruder>
            <scalar:A> {+=|+=|-=} <smooth>(<element> - <real>) * <element>
            ? <scalar> += <scalar:A> * <element>
        ? <scalar:A> = {np.sin(<scalar:A>)|<scalar:A> / n|<scalar:A> * <scalar:A>}""",
    "conditional sum": """
        for i in <all>:
            ? <scalar:B> = {0.0|<scalar:A>|<element>}
            if <element> < <real>:
                <scalar:A> {+=|+=|-=|=} <smooth>(<element>)
                ? <scalar:B> = <scalar:A> + <element>
                ? <intruder>
            {else|elif <test>|if <test>}:
                if <test>:
                    {<scalar:A> +=|<scalar:B> = <scalar:A> +|<scalar:A> = <scalar:B> +} <element>
                ? <scalar:A> {+=|-=} <element> * <real>
            ? <scalar> += 0.5 * <scalar:B>""",
    "consecutive loops": """
        for i in <all:R>:
            <vector:A>[i] <store> <smooth>(<element> + <real>)
            ? <scalar:S> += <element>
        ? <statement>
        for i in {<all:R>|<all:R>|<all>}:
            <vector>[i] <store> <vector:A>[{i|i|i - 1|n - 1 - i|p[i]|0}] * {<element>|<scalar:S>}
            ? <intruder>""",
    "stencil": """
        for i in <interior>:
            {<vector>[i] <store>|<scalar> +=} <smooth>(<vector:A>[i - 1] - <real> * <vector:A>[i] + <vector:A>[i + 1])
            ? <vector>[i <near>] += <vector>[i <near>] * <vector>[i <near>]
            ? <intruder>""",
    "periodic stencil": """
        for i in range(n):
            <vector>[i] <store> <vector:A>[{i - 1|(i - 1) % n|max(i - 1, 0)}] * <vector:A>[{(i + 1) % n|p[i]|-i}]
            ? <intruder>""",
    "time steps": """
        for k in <steps>:
            for i in <interior:R>:
                <vector:A>[i] {+=|=} <element> * (<vector:B>[i - 1] - 2.0 * <vector:B>[i] + <vector:B>[i + 1])
                ? <intruder>
            ? <intruder>
            ? <vector:A>, <vector:B> = <vector:B>, <vector:A>
            for i in {<interior:R>|<all>}:
                <vector:B>[i] {+=|=} 0.3 * <smooth>(<vector:A>[i])""",
    "whole-array time steps": """
        for k in <steps>:
            ? <local:A> = <local:A>.copy()
            <local:A>[1:-1] {+=|=} 0.3 * <q> * (<vector:B>[2:] - <vector>[1:-1] * <vector:B>[:-2])
            ? <local:A> = <local:A> + 0.3 * np.sin(<array>)
            ? <intruder>""",
    "plane stencil": """
        for i in <interior>:
            for ii in <interior>:
                b = <matrix:A>[i <near>, ii] * <matrix:A>[i, ii <near>] - <matrix>[{i, ii|ii, i|i - 1, ii + 1}]
                {<matrix>[i, ii] <store>|<matrix>[ii, i] <store>|a +=} <smooth>(b)
                ? <intruder>""",
    "convolution": """
        for i in range(n - 2):
            b = {0.0|0.0|<real>}
            for k in range(3):
                b += {q|h}[{k|2 - k}] * <vector>[i + k]
                ? <intruder>
            <vector>[i <near>] <store> <smooth>(b)""",
    "pairs": """
        for i in range(n):
            for ii in <others>:
                ? if i == ii:
                    continue
                dx, dy = <points:A>[i, 0] - <points:A>[ii, 0], <points:A>[i, 1] - <points>[ii, {1|2|-1|c % 3}]
                square = 0.5 + dx * dx + dy ** 2 + (<points:A>[i, 2] - <points:A>[ii, 2]) ** 2
                ? if square > 1.613:
                    continue
                a += {1.0|<vector>[i] * <vector>[ii]|<q>} / {square ** 3|math.sqrt(square)|square}
                ? <points>[{i|ii}, {0|2}] -= 0.3 * dx / square
                ? <intruder>""",
    "forces": """
        for i in range(n):
            for ii in <others>:
                square = 0.5
                for k in range(3):
                    h[k] = <points:A>[i, k] - <points:A>[ii, k]
                    square += h[k] * h[k]
                ? <intruder>
                for k in range({3|3|2}):
                    e[i, k] += 0.3 * h[k] / square
                    ? e[ii, k] -= 0.3 * h[k] / square""",
    "pairs of rows": """
        for i in range(n):
            for ii in <others>:
                h{|[:]} = <points:A>[i] - <points:A>[ii]
                a += np.exp(-{(h @ h)|np.sum(h * h)|np.dot(h, <points>[i]) ** 2})
                ? <points>[{i|ii}] += 0.1 * h
                ? <intruder>""",
    "running maximum": """
        b = {<vector:A>[0]|<vector:A>[0]|-np.inf|<real>}
        for i in range({n|n|1, n}):
            b = {max|max|min|np.maximum}({b, <vector:A>[i]|<vector:A>[i], b|b, <element>})
            ? <vector>[i] = max(b, -2.0)
            ? <intruder>
        b = max(b, -2.0)
        ? a += math.log(np.exp(np.minimum(<vector:A> - b, 3.0)).sum() + 0.1)""",
    "best so far": """
        b = {<vector>[0]|<edge>|<real>}
        for i in <all>:
            candidate = <element>
            if candidate {>|>|<|>=|<=} b:
                b = candidate
                ? j = i
                ? a = <real>
            ? <intruder>""",
    "nearest": """
        for i in range(n):
            b = {9.0|<real>}
            for ii in range(n):
                square = 0.0
                for k in range(3):
                    square += (<points>[i, k] - <matrix>[ii, k % n]) ** 2
                b = {min(b, square)|square if square < b else b}
                ? <intruder>
            {a +=|<vector>[i] =} <smooth>(b)""",
    "mixture": """
        for i in <all>:
            weights = np.zeros(n)
            for ii in range(n):
                square = 0.0
                for iii in {range(n)|range(ii + 1)|range(n + c - 1)}:
                    square += (<matrix>[{i, iii|i, iii|iii, i}] - <matrix>[ii, iii]) ** 2
                weights[ii] = <smooth>(square)
                ? <intruder>
            weights = np.exp(weights - weights.max())
            {a +=|a -=|<vector>[i] <store>} {math.log|np.log}(weights.sum() + {0.1|0.1|<element>})""",
    "series for each element": """
        for i in <all>:
            total, power = 0.0, 1.0
            for ii in {range(n)|range(c + 1)|range(i)}:
                total += <vector>[{ii % n|ii % n|ii}] * power
                power *= {np.sin|math.sin|math.asin}(<element>)
                ? <intruder>
            {a +=|<vector>[i] <store>|<vector>[p[i]] +=} <smooth>(total)""",
    "independent iterations": """
        for i in <all>:
            level = {<element>|np.exp(<element>)|0.0}
            ? if <vector>[i] > <edge>:
                continue
            for ii in {range(n)|range(n)|range(n - 1)|range(i)}:
                level = {np.sin(level * <q>)|0.5 * level|level} + <smooth>(<matrix>[{i, ii|ii, i}] * <vector>[ii])
                ? if <matrix>[i, ii] > <edge>:
                    level *= <real>
                ? <matrix>[{i, ii|ii, i}] <store> np.sin(level)
                ? level += {<vector>[ii + c]|math.sqrt(<matrix>[i, ii] + 0.913)|<masked>}
            ? <intruder>
            {a +=|a +=|<vector>[i] <store>|<vector>[p[i]] +=} np.log(1.5 + level * level)""",
    "regression": """
        for i in <all>:
            score = {0.0|0.0|<element>}
            for ii in {range(n)|range(n)|range(n - 1)|range(n + c - 1)}:
                score += <matrix>[{i, ii|i, ii|p[i], ii}] * <vector>[ii]
            ? <intruder>
            weight = {np.exp(-score * score)|math.log(1.5 + score * score)|1.0 / (1.5 + score * score)}
            ? for ii in range(n):
                {<matrix>[i, ii] <store>|a +=|<vector>[ii] +=} 0.3 * weight * <matrix>[i, ii]
            {a +=|a +=|<vector>[i] <store>|<vector>[p[i]] +=} weight""",
    "short loop": """
        for k in range({3|3|2|1, 3|2, -1, -1|0|1|0, 3, 2}):
            {h|h|q}[{k|k|2 - k|k - 1|c % 3}] <store> <smooth>({h|q}[{k|0|k - 1}] * <real>)
            ? for kk in range({k|3|k, 3}):
                a += h[kk] * <points>[<index>, {k|kk}]
            ? <intruder>""",
    "scratch array": """
        scratch = np.{zeros|ones}(n)
        for i in <all>:
            ? scratch{ = np.zeros(n)|[:] = 0.0|.fill(s)}
            for ii in {<all>|<others>}:
                scratch[{ii|ii|ii|p[ii]}] {=|=|+=} <smooth>(<matrix>[i, ii] * <vector>[ii])
                ? <intruder>
            for ii in {<all>|<others>}:
                {a|<vector>[i]} += scratch[ii] * {scratch[ii]|scratch[ii - 1]|<vector>[ii]}
        ? b += scratch[-1]""",
    "filled array": """
        fresh = np.{zeros|zeros|ones}(n)
        for i in {<all>|<interior>|range(0, n, 2)|range(min(c, n))}:
            ? <intruder>
            fresh[{i|i|i|n - 1 - i|p[i]|i // 2}] {=|=|+=} <smooth>(<element> + {s|fresh[i - 1]|fresh[i]|fresh[-1]})
        <local> = fresh""",
    "sums read once": """
        sums = {np.sum(<matrix> * <vector>, {0|1})|np.prod(np.cos(<points>), 1)|(<matrix> - <vector>).max(1)}
        ? for i in range(n):
            level = {0.0|<element>}
            for ii in {range(n)|range(n)|range(i)|range(c)}:
                level = {level|np.sin(level)} + <matrix>[i, ii % n] * <vector>[{i|ii % n}]
                ? <intruder>
            sums[i] = level
        ? <statement>
        for i in <all>:
            {a +=|<vector>[i] <store>} <smooth>(sums[{i|i|n - 1 - i|i - 1|i + c}]){| if <test> else s}
            ? <intruder>""",
    "filled table": """
        grid = np.zeros((n, n))
        for i in <all>:
            for ii in {<all>|<others>}:
                grid[{i, ii|ii, i}] {=|=|+=} <smooth>(<element> * {<vector>[ii]|grid[i - 1, ii] + grid[i, ii - 1]})
                ? grid[ii, i] = grid[i, ii]
                ? <intruder>
        w = grid""",
    "stored and loaded": """
        <vector:A>[<index:I>] = <real>
        ? <statement>
        ? <view>[<index>] <store> <real>
        <scalar> += <vector:A>[{<index:I>|<index:I>|<index>}] * <real>
        ? <vector:A>[<index:I>] <store> <real>""",
    "recurrence": """
        b = {1.0|q[0] ** 2 + 0.5}
        for i in <all>:
            a += {np.log(b) + <element> / b|b * <element>}
            ? <intruder>
            b = 0.5 + {q[0] ** 2|s * s} + (<q> * <element>) ** 2 + 0.3 * np.cos(<q>) * abs(b)
            ? <vector>[i] = b""",
    "orbit": """
        for k in <steps>:
            a, b = a + 0.3 * <q> * b, b - 0.3 * np.sin(<q> * a + <real>)
            ? h[k % 3] <store> np.sin(a)
            ? <intruder>""",
    "matrix product": """
        ? w = np.zeros((n, n))
        for i in <all>:
            for ii in range(n):
                ? w[i, ii] = 0.0
                for iii in {range(n)|range(n)|range(n)|range(ii)|range(i + 1)}:
                    w[{i, ii|i, ii|ii, i|i, iii}] += 0.3 * <matrix>[{i, iii|iii, i}] * <matrix>[{iii, ii|ii, iii}]
                    ? <intruder>""",
    "matrix and vector": """
        for i in <all>:
            b = {0.0|0.0|<vector>[i]}
            for {ii in range(n)|ii in range(n)|ii in range(i)}:
                b {+=|-=} 0.3 * <matrix>[{i, ii|ii, i}] * <vector>[ii]
                ? <vector>[ii] += 0.3 * <matrix>[{i, ii|ii, i}] * <vector>[i]
                ? <intruder>
            {<vector>[i] <store>|a +=} <smooth>(b)""",
    "long and short axes": """
        for i in <all>:
            for k in range(3):
                {h[k]|<vector>[i]|e[i, k]|a} <store> <smooth>(<points>[{i|i|i - 1}, {k|k|k - 1}] * {q[k]|<element>})
                ? <intruder>""",
}
