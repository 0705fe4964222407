"""Random Python bodies, which must do to each row what Python itself does with NumPy."""

import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import tilewright as tw
import tilewright.language as tl

TILES, SCALARS = ("u", "v"), ("p", "q")


@dataclass
class Writer:
    """Writes lines in which every variable is set, and no value grows large."""

    choose: random.Random
    helpers: tuple[str, ...]
    names: int = 0

    def pick(self, *templates, **parts):
        """One of `templates`. Each field in it is filled by a new call of that part."""

        class Fields(dict):
            def __missing__(self, name):
                return parts[name]()

        return self.choose.choice(templates).format_map(Fields())

    def scalar(self, counters, depth=2):
        leaves = [*SCALARS, *counters, "n", str(self.choose.randint(-3, 5))]
        if not depth or self.choose.random() < 0.4:
            return self.choose.choice(leaves)
        return self.pick(
            *("({s} + {s})", "({s} - {s})", "({s} * {s} % 7)", "({s} // -2)", "({s} % -3)"),
            *("min({s}, {s})", "abs({s})", "({s} if {c} else {s})", "({s} or {s})"),
            *("divmod({s}, 3)[1]", "tl.sum({t}) % 5", "tl.max({t})"),
            s=lambda: self.scalar(counters, depth - 1),
            c=lambda: self.condition(counters, depth - 1),
            t=lambda: self.tile(counters, depth - 1),
        )

    def tile(self, counters, depth=2):
        if not depth or self.choose.random() < 0.3:
            return self.choose.choice(TILES)
        return self.pick(
            *("({t} + {t})", "({t} - {s})", "({s} * {t} % 11)", "({t} // 3)"),
            *("tl.where({t} > {s}, {t}, {s})", "({t} if {c} else {t})", "tl.cumsum({t}, 0)"),
            *(f"{helper}({{t}}, n={{s}})[0]" for helper in self.helpers),
            s=lambda: self.scalar(counters, depth - 1),
            c=lambda: self.condition(counters, depth - 1),
            t=lambda: self.tile(counters, depth - 1),
        )

    def condition(self, counters, depth=1):
        return self.pick(
            *("{s} < {s}", "{s} % 2", "{s} == {s}", "not {s}", "{s} <= {s} < {s}"),
            *("{s} > 0 and {s} != 1", "{s} > 2 or {s} < 0"),
            s=lambda: self.scalar(counters, depth),
        )

    def block(self, counters, depth):
        count = self.choose.randint(1, 2 + (depth == 2))
        return [line for _ in range(count) for line in self.statement(counters, depth)]

    def statement(self, counters, depth):
        roll = self.choose.random()
        if depth and roll < 0.3:
            return self.loop(counters, depth)
        if depth and roll < 0.5:
            heads = ["if {c}:", *self.choose.choice([[], ["else:"], ["elif {c}:", "else:"]])]
            heads = [self.pick(head, c=lambda: self.condition(counters)) for head in heads]
            return [
                line for head in heads for line in _under(head, self.block(counters, depth - 1))
            ]
        exits = ["if {c}: return {t}, {s}", *["if {c}: break", "if {c}: continue"] * bool(counters)]
        line = self.pick(
            *("u = {t} % 23", "v = {t} % 19 - 9", "p = {s} % 9 - 2", "q += {s} % 3"),
            *("u, v = v, u", "p, q = q, {s} % 5", *exits),
            *(f"v, p = {helper}({{t}}, {{s}})" for helper in self.helpers),
            s=lambda: self.scalar(counters),
            c=lambda: self.condition(counters),
            t=lambda: self.tile(counters),
        )
        return [line]

    def loop(self, counters, depth):
        self.names += 1
        i = f"i{self.names}"
        body = self.block((*counters, i), depth - 1)
        over = self.pick(
            *("range({s} % 4)", "range(3)", "range({s} % 3, -2, -2)", "range(1, {s} % 6, 2)"),
            *("(2, {s})", "reversed(range({s} % 3))", ""),
            s=lambda: self.scalar(counters, 1),
        )
        if over:
            lines = _under(f"for {i} in {over}:", body)
        else:
            head = f"while {i} < 3 and ({self.condition((*counters, i))}):"
            lines = [f"{i} = 0", *_under(head, [f"{i} += 1", *body])]
        return lines + (_under("else:", self.block(counters, 0)) * (self.choose.random() < 0.25))

    def function(self, name, depth):
        lines = ["v, p, q = u * 2, 1, n", *self.block((), depth), "return u + v, p - q"]
        return _under(f"def {name}(u, n):", lines)


def _under(head, lines):
    return [head, *(f"    {line}" for line in lines)]


ENTRIES = """
def body(x, *, n):
    tile, scalar = main(x, n)
    return tile + 100 * scalar

def application(x, n, out):
    out = body(x + 0, n=n)
"""


@dataclass(frozen=True)
class Body:
    seed: int
    lines: tuple[str, ...]

    @staticmethod
    def random(seed):
        choose = random.Random(seed)
        helper = Writer(choose, ()).function("helper", choose.randint(0, 1))
        return Body(seed, (*helper, *Writer(choose, ("helper",)).function("main", 2)))

    @property
    def kind(self):
        return "Python, arranged" if self.seed // 7 % 2 else "Python, notation"

    @property
    def source(self):
        return "\n".join([*self.lines, ENTRIES])

    def __str__(self):
        return f"seed {self.seed}: {self.kind}\n{self.source}"

    def check(self, backend):
        rng, n = np.random.default_rng(self.seed), self.seed % 5 - 1
        x = rng.integers(-5, 9, (3, rng.choice([1, 3, 4, 7])))
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            Path(file.name).write_text(self.source)
            code = compile(self.source, file.name, "exec")
            exec(code, ours := {"tl": tl})
            exec(code, pythons := {"tl": np})
            if self.kind.endswith("arranged"):
                tensors = tw.Tensor(2), tw.Tensor(0), tw.Tensor(2)
                kernel = tw.make(_rows, ours["application"], tensors)
                backend.run(kernel, x, n, out := np.zeros_like(x))
            else:
                out = backend.run(tw.kernel("b... [d] -> b... [d]")(ours["body"]), x, n=n)
        np.testing.assert_array_equal(out, [pythons["body"](row, n=n) for row in x], "wrong out")

    def smaller(self):
        """Without one statement. Some are no longer Python."""
        depths = [len(line) - len(line.lstrip()) for line in self.lines] + [0]
        for start, line in enumerate(self.lines):
            if not line.lstrip().startswith(("def", "return", "v, p, q")) and "+= 1" not in line:
                stop = next(i for i in range(start + 1, len(depths)) if depths[i] <= depths[start])
                yield replace(self, lines=self.lines[:start] + self.lines[stop:])


def _rows(x, n, out):
    x, out = x.tile((1, -1)), out.tile((1, -1))
    x.dtype, out.dtype = x.dtype.squeeze(0), out.dtype.squeeze(0)
    return x, n, out
