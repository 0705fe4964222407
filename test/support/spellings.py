"""Kernels of one meaning, each spelled by random identities. All must take one pass."""

import math
import random
from dataclasses import dataclass

import numpy as np

import tilewright as tw
import tilewright.language as tl
from support.stages import passes_over

MASKS = {
    "none": None,
    "causal": lambda m, n, x: m + 1 >= n,
    "data": lambda m, n, x: (x > -0.5) | (n == 0),
}


class Speller:
    """Arithmetic on tiles, spelled another way each time."""

    def __init__(self, choose):
        self.choose = choose

    def one_of(self, *ways):
        return self.choose.choice(ways)()

    def plus(self, a, b):
        return self.one_of(lambda: a + b, lambda: b + a, lambda: a - (-b))

    def minus(self, a, b):
        return self.one_of(lambda: a - b, lambda: self.plus(a, -b), lambda: -(b - a))

    def times(self, a, b):
        return self.one_of(lambda: a * b, lambda: b * a, lambda: a / (1 / b), lambda: -(-b * a))

    def over(self, a, b):
        return self.one_of(lambda: a / b, lambda: (1 / b) * a, lambda: a * b**-1.0)

    def exp(self, x):
        return self.one_of(
            lambda: tl.exp(x),
            lambda: tl.exp2(self.times(x, math.log2(math.e))),
            lambda: 2 ** (x / math.log(2)),
            lambda: tl.exp10(x * math.log10(math.e)),
            lambda: math.e**x,
            lambda: tl.trans(tl.exp(tl.trans(x))),
        )

    def where(self, keep, x, other):
        return x if keep is None else tl.where(keep, x, other)

    def per_row(self, reduction, x):
        return self.one_of(
            lambda: reduction(x, 1, keep_dims=True),
            lambda: reduction(x, 1)[:, None],
            lambda: tl.expand_dims(reduction(x, -1), 1),
        )

    def top(self, x):
        return self.one_of(lambda: self.per_row(tl.max, x), lambda: -self.per_row(tl.min, -x))

    def weights(self, raw, scale, keep, is_positive):
        """A multiple of the softmax's numerator, and the log of what it was divided by."""

        def logits():
            return self.where(keep, self.times(raw(), scale), -math.inf)

        def shifted_after():
            top = self.top(logits())
            return self.exp(self.minus(logits(), top)), top

        def masked_after():
            top = self.top(self.where(keep, scaled := raw() * scale, -math.inf))
            return self.where(keep, self.exp(self.minus(scaled, top)), 0), top

        def guarded():
            top = self.top(x := logits())
            top = self.one_of(
                lambda: tl.where(top == -math.inf, 0, top), lambda: tl.maximum(top, 0)
            )
            return self.exp(self.minus(x, top)), top

        def scaled_after():
            top = self.top(x := self.where(keep, raw(), -math.inf))
            return self.exp(self.times(self.minus(x, top), scale)), top * scale

        def both_scaled():
            top = self.top(x := self.where(keep, raw(), -math.inf)) * scale
            return self.exp(self.minus(self.times(x, scale), top)), top

        ways = [shifted_after, masked_after, guarded, *[scaled_after, both_scaled] * is_positive]
        return self.one_of(*ways)

    def average(self, p, v):
        """Of the rows of `v`, under weights that have yet to be normalised."""
        total = self.per_row(tl.sum, p)

        def product(w):
            return self.one_of(
                lambda: tl.dot(w, v),
                lambda: tl.trans(tl.dot(tl.trans(v), tl.trans(w))),
                lambda: tl.sum(w[:, :, None] * v[None], 1),
            )

        return self.one_of(
            lambda: self.over(product(p), total),
            lambda: product(self.over(p, total)),
            lambda: product(tl.where(total == 0, 0, self.over(p, total))),
        )

    def covariance(self, x, y, keep):
        count = x.shape[1] if keep is None else self.per_row(tl.sum, tl.where(keep, 1.0, 0.0))
        dx, dy = (
            self.minus(t, self.per_row(tl.sum, self.where(keep, t, 0)) / count) for t in (x, y)
        )
        product = self.one_of(
            lambda: self.where(keep, dx * dy, 0),
            lambda: self.where(keep, dy, 0) * self.where(keep, dx, 0),
        )
        return self.per_row(tl.sum, product) / count

    def position(self, x, n):
        return self.one_of(
            lambda: tl.argmax(x, 1)[:, None],
            lambda: tl.argmin(-x, 1, keep_dims=True),
            lambda: self.per_row(tl.min, tl.where(self.per_row(tl.max, x) == x, n, 2**30)),
        )


@dataclass(frozen=True)
class Spelling:
    seed: int
    job: str
    is_dot: bool
    mask: str
    scale: float
    is_scale_constant: bool
    sizes: tuple[int, ...]
    options: dict[str, object]
    kind = "spellings"

    @staticmethod
    def random(seed):
        choose = random.Random(seed)
        return Spelling(
            seed,
            choose.choice(["attention"] * 4 + ["logsumexp", "variance", "covariance", "argmax"]),
            choose.random() < 0.6,
            choose.choice(list(MASKS)),
            choose.choice([0.3, 1.0, 25.0, -0.7]),
            choose.random() < 0.3,
            (choose.choice([2, 7, 19]), choose.choice([17, 48, 75]), choose.choice([5, 16])),
            {"m": choose.choice([4, 16]), "n": 16, "splits": choose.choice([1, 1, 2, 7])},
        )

    @property
    def source(self):
        return repr(self)

    def smaller(self):
        return iter(())

    def kernel(self):
        spell = Speller(random.Random(self.seed))
        shapes = {"q": "md", "k": "nd", "x": "mn", "v": "ne"}
        with tw.Builder("spelled") as b:
            q, k, x, v = (b.array(name, list(axes), tw.float32) for name, axes in shapes.items())
            out = b.array("out", ["m", "e" if self.job == "attention" else 1], tw.float32)
            scale = b.scalar("scale", tw.float32)
            scale = self.scale if self.is_scale_constant else scale
            m, n = tl.arange(0, x.shape[0])[:, None], tl.arange(0, x.shape[1])[None, :]
            keep = MASKS[self.mask] and tl.broadcast_to(MASKS[self.mask](m, n, x.load()), x.shape)

            def raw():
                return tl.dot(q.load(), tl.trans(k.load())) if self.is_dot else x.load()

            if self.job in ("attention", "logsumexp"):
                p, top = spell.weights(raw, scale, keep, self.scale > 0)
                is_attention = self.job == "attention"
                result = (
                    spell.average(p, v.load()) if is_attention else top + tl.log(p.sum(1))[:, None]
                )
            elif self.job == "argmax":
                result = spell.position(spell.where(keep, raw(), -math.inf), n)
            else:
                first = raw() + 100
                result = spell.covariance(
                    first, first if self.job == "variance" else x.load(), keep
                )
            out.store(result.to(tw.float32))
        return b.kernel.configure(**self.options)

    def expected(self, q, k, x, v):
        raw = q @ k.T if self.is_dot else x
        keep = np.ones(x.shape, bool)
        if MASKS[self.mask]:
            keep &= MASKS[self.mask](*np.ogrid[: x.shape[0], : x.shape[1]], x)
        if self.job == "argmax":
            return np.where(keep, raw, -np.inf).argmax(1, keepdims=True)
        if self.job in ("variance", "covariance"):
            pair = raw, raw if self.job == "variance" else x
            dx, dy = (t - t.mean(1, keepdims=True, where=keep) for t in pair)
            return (dx * dy).mean(1, keepdims=True, where=keep)
        logits = np.where(keep, raw * self.scale, -np.inf)
        total = np.logaddexp.reduce(logits, 1, keepdims=True)
        return np.exp(logits - total) @ v if self.job == "attention" else total

    def check(self, backend):
        m, n, width = self.sizes
        rng = np.random.default_rng(self.seed)
        # Eighths, so that the dots are exact, and maxima tie.
        shapes = (m, width), (n, width), (m, n), (n, width)
        arrays = [rng.integers(-8, 9, shape).astype(np.float32) / 8 for shape in shapes]
        expected = self.expected(*(array.astype(np.float64) for array in arrays))
        kernel, out = self.kernel(), np.zeros(expected.shape, np.float32)
        backend.run(kernel, *arrays, out, self.scale)
        np.testing.assert_allclose(out, expected, 1e-4, 1e-4, err_msg="wrong out")
        assert passes_over("n", kernel, *arrays, out, self.scale) == 1
