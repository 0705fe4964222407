"""Random loops of dots, warp-specialised wherever that applies, and compared with NumPy.

Each multiplies a left operand, with rows `m` and a long axis `n`, by `v`, which has columns `e`.
"""

import dataclasses
import linecache
import math
import random
import re
from dataclasses import dataclass, field
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright.backends.interpreter import interleaving
from tilewright.compiler.backend import NotApplicable, OutOfResources

AXES = {
    "a": "mn", "a2": "mn", "v": "ne", "v2": "ne", "w": "nf", "x": "mj", "y": "je",
    "q": "md", "q2": "md", "k": "nd", "k2": "nd", "table": "mn", "residual": "me",
    "per_m": "m", "per_n": "n", "per_e": "e", "last": "ef",
}  # fmt: skip
"""Of each array that a body may use."""

# The first choice of each list is the plainest, to which a failing case shrinks.
LEFTS = [
    *["a"] * 4,
    *["tl.dot(q, tl.trans(k))"] * 4,
    "tl.dot(q, tl.trans(k)) + tl.dot(q2, tl.trans(k2))",
    "tl.dot(q, tl.trans(k)) * tl.dot(q, tl.trans(k2))",
    "tl.dot(q, tl.trans(k * 2))",
    "tl.dot(q * 2, tl.trans(k) * per_n[None, :])",
]
BIASES = [
    *["s"] * 4,
    "s + table",
    "s + per_n[None, :]",
    "s * per_m[:, None]",
    "s - tl.abs(rows - columns) / 64",
]
MASKS = [
    *[""] * 4,
    "rows >= columns",
    "rows <= columns",
    "(rows >= columns) & (rows < columns + 70)",
    "rows >= columns + 130",
    "columns < length",
    "table > -0.2",
]
ACTIVATIONS = [*["s"] * 3, "tl.maximum(s, 0)", "s / (1 + tl.exp(-s))", *["softmax"] * 2]
PRODUCTS = [
    *["tl.dot(p, v)"] * 6,
    "tl.dot(p, v) * tl.dot(p, v2)",
    "tl.dot(p, v) + tl.dot(p, v2)",
    "tl.dot(p, v) + tl.dot(a2, v)",
    "tl.dot(p, v) - tl.dot(a2, v2)",
    "tl.dot(p, v) + tl.dot(x, y)",
    "tl.dot(p, v * 2)",
    "tl.dot(p, tl.abs(v)) + tl.dot(p, v2 * 2)",
    "tl.dot(p, v) + tl.sum(p.to(tl.float32), 1)[:, None]",
]
EPILOGUES = [
    *["t"] * 4,
    "t + per_e[None, :]",
    "t * per_m[:, None]",
    "tl.maximum(t, 0) + residual",
    "t - tl.max(t, 1)[:, None]",
    "t * tl.sum(per_e.to(tl.float32), 0)",
]
RESULTS = [
    *[{"me": "t"}] * 6,
    {"em": "tl.trans(t)"},
    {"em": "tl.maximum(tl.trans(t), 0) * per_m[None, :] + tl.trans(residual)"},
    {"m": "tl.sum(tl.trans(t) * 2, 0)"},
    {"me": "t.to(tl.float32)"},
    {"me": "t", "m": "tl.sum(t, 1)"},
    {"m": "tl.max(t, 1)"},
    {"me": "t", "mf": "tl.dot(p, w)"},
    {"mf": "tl.dot(t.to(half), last)"},
]
"""The axes and the value of each result."""

SOFTMAX = """\
top = tl.max(s, 1)[:, None]
s = tl.exp(s - tl.where(top == -inf, 0, top))
total = tl.sum(s, 1)[:, None]
s = tl.where(total == 0, 0, s / total)"""

TOLERANCES = {np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2}
"""Relative to the largest element."""

GPU_TILES = 300
"""So many that a persistent program gets several, on a GPU too."""


class Wide(np.ndarray):
    def to(self, dtype):
        return self


def _as_wide(function):
    return lambda *operands: np.asarray(function(*operands)).view(Wide)


NUMPY = {
    **{name: getattr(np, name) for name in ("abs", "dot", "exp", "max", "maximum", "sum", "where")},
    "trans": np.transpose,
}


@dataclass
class Dots:
    seed: int
    sizes: dict[str, int]
    options: dict[str, object]
    left: str = LEFTS[0]
    bias: str = BIASES[0]
    mask: str = MASKS[0]
    activation: str = ACTIVATIONS[0]
    product: str = PRODUCTS[0]
    epilogue: str = EPILOGUES[0]
    results: dict[str, str] = field(default_factory=RESULTS[0].copy)
    dtype: type = np.float16
    batch: tuple[int, ...] = ()
    transposed: tuple[str, ...] = ()
    """The arrays that are stored by columns."""
    is_padded: bool = True
    """Whether the strides suit TMA whatever the sizes."""
    persistent: bool = False
    splits: int = 1
    stream_k: bool = False
    kind: str = field(default="dots, specialised", repr=False)
    """After `check`, it says why the schedule did not apply, if it did not."""

    @staticmethod
    def random(seed):
        choose = random.Random(seed)
        pick = choose.choice
        warps = pick([4, 4, 4, 8, 8, 8, 12, 16])
        tiles = {
            "m": 16 * warps if warps > 8 else pick([16 * warps, 128]),
            "n": pick([32, 64] if warps > 8 else [32, 64, 64, 128]),
            "e": pick([16, 32, 64] if warps > 8 else [16, 32, 64, 128]),
            **{axis: pick([16, 32, 64]) for axis in "dfj"},
        }
        counts = {"m": pick([1, 2, 3, 5]), "n": pick([1, 2, 3, 4, 7]), "j": pick([1, 3])}
        sizes = {
            axis: tile * counts.get(axis, 1) - pick([0, 0, 8, choose.randrange(tile - 1)])
            for axis, tile in tiles.items()
        }
        case = Dots(
            seed,
            sizes,
            {"tiles": tiles, "warps": warps, "stages": choose.randint(2, 5)},
            *map(pick, (LEFTS, BIASES, MASKS, ACTIVATIONS, PRODUCTS, EPILOGUES, RESULTS)),
            dtype=pick(list(TOLERANCES)),
            batch=pick([(), (), (2,)]),
            transposed=tuple(name for name in AXES if choose.random() < 0.25),
            is_padded=choose.random() < 0.9,
            persistent=choose.random() < 0.5,
            splits=1 if warps == 12 else pick([1, 1, 1, 1, 2, 3]),
        )
        if choose.random() < 0.25:  # Only a loop with nothing but dots is a chain.
            case = dataclasses.replace(case, left="a", bias="s", mask="", activation="s")
        is_plain_sum = case.activation != "softmax" and not re.search("[<>]", case.mask)
        if is_plain_sum and "x" not in case.arrays and choose.random() < 0.4:
            case = dataclasses.replace(case, persistent=True, splits=1, stream_k=True)
            sizes["n"] += tiles["n"] * pick([24, 37])
        if "e" not in case.whole_axes and choose.random() < 0.5:
            sizes["e"] += tiles["e"]
        return case

    def smaller(self):
        plain = Dots(self.seed, self.sizes, self.options)
        for name, value in vars(plain).items():
            yield dataclasses.replace(self, **{name: value})

    @property
    def source(self):
        return repr(self)

    def __str__(self):
        return f"{self!r}\n{self.notation}\n{self.function}"

    @property
    def body(self):
        is_softmax = self.activation == "softmax"
        lines = [f"s = {self.left}", f"s = {self.bias}"]
        if is_softmax or "exp" in self.activation:
            lines.append("s = s.to(tl.float32)")
        if is_softmax:
            lines += [f"s = tl.where({self.mask}, s, -inf)"] * bool(self.mask) + [SOFTMAX]
        else:
            lines += [
                f"s = {self.activation}",
                *[f"s = tl.where({self.mask}, s, 0)"] * bool(self.mask),
            ]
        lines += ["p = s.to(half)", f"t = {self.product}", f"t = {self.epilogue}"]
        return "\n".join([*lines, f"return {', '.join(self.results.values())}"])

    @property
    def arrays(self):
        return [name for name in AXES if re.search(rf"\b{name}\b", self.body)]

    @property
    def whole_axes(self):
        has_all = all("e" in axes for axes in self.results) and not re.search(
            r"(max|sum)\((t|per_e)", self.epilogue
        )
        return "ndjf" if has_all else "ndjfe"

    @property
    def notation(self):
        def spelled(axes):
            return " ".join(["b...", *(f"[{a}]" if a in self.whole_axes else a for a in axes)])

        inputs = ", ".join(spelled(AXES[name]) for name in self.arrays)
        return f"{inputs} -> {', '.join(map(spelled, self.results))}"

    @property
    def function(self):
        lines = [
            f"def dots({', '.join(self.arrays)}, *, length):",
            'rows, columns = tl.index("m")[:, None], tl.index("n")[None, :]',
            *self.body.splitlines(),
        ]
        return "\n    ".join(lines) + "\n"

    def define(self, language):
        text, name = self.function, f"<dots {hash(self.function)}>"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        half = tw.float16 if self.dtype is np.float16 else tw.bfloat16
        exec(compile(text, name, "exec"), scope := {"tl": language, "half": half, "inf": np.inf})
        return scope["dots"]

    def kernel(self):
        used = {axis for name in self.arrays for axis in AXES[name]}
        tiles = {axis: size for axis, size in self.options["tiles"].items() if axis in used}
        options = {"tiles": tiles, "persistent": self.persistent, "splits": self.splits}
        options["stream_k"] = self.stream_k
        kernel = tw.kernel(self.notation)(self.define(tl))
        return kernel.configure(**self.options | options, interpret="lowered")

    def array(self, name, rng):
        """Eighths, so that the first dots are exact."""
        step = -1 if name in self.transposed else 1
        *outer, inner = [self.sizes[axis] for axis in AXES[name]][::step]
        padded = (*self.batch, *outer, inner + -inner % 8 * self.is_padded)
        array = (rng.integers(-4, 5, padded) / 8).astype(self.dtype)[..., :inner]
        return array.swapaxes(-1, -2) if outer and step < 0 else array

    def expected(self, arrays, length):
        functions = {name: _as_wide(function) for name, function in NUMPY.items()}
        numpy = SimpleNamespace(**functions, float32=None, index=lambda a: np.arange(self.sizes[a]))
        function, found = self.define(numpy), []
        for at in np.ndindex(self.batch):
            with np.errstate(invalid="ignore"):
                values = function(*(x[at].astype(float).view(Wide) for x in arrays), length=length)
            found.append(values if isinstance(values, tuple) else [values])
        return [
            np.reshape(parts, self.batch + parts[0].shape) for parts in zip(*found, strict=True)
        ]

    def check(self, backend):
        rng = np.random.default_rng(self.seed)
        arrays = [self.array(name, rng) for name in self.arrays]
        length = int(rng.choice([0, 1, self.sizes["n"] // 2, self.sizes["n"]]))
        kernel = self.kernel().configure(warp_specialize=True)
        expected = self.expected(arrays, length)
        if backend.is_gpu and self.persistent and (not self.stream_k or self.seed % 2):
            tiles = math.prod(self.batch) * -(-self.sizes["m"] // self.options["tiles"]["m"])
            arrays = [_repeated(array, -(-GPU_TILES // tiles)) for array in arrays]
        try:
            with interleaving(self.seed):
                found = backend.run(kernel, *arrays, length=length)
        except (NotApplicable, OutOfResources) as refusal:
            reason = refusal.message.removeprefix("no warp specialisation: ")
            self.kind = "dots, refused: " + re.sub(r"\b\d+\b", "N", reason)
            return
        except tw.Error as error:
            if self.splits == 1 or "no reduction" not in error.message:
                raise
            self.splits = 1
            self.check(backend)
            return
        self.kind += " with stream-K" * self.stream_k
        found = found if isinstance(found, tuple) else [found]
        for actual, wanted in zip(found, expected, strict=True):
            tolerance = TOLERANCES[self.dtype] * np.abs(wanted).max()
            for copy in actual.astype(float).reshape(-1, *wanted.shape):
                np.testing.assert_allclose(copy, wanted, 0, tolerance, False, "wrong out")


def _repeated(array, times):
    """Along a new first axis, with the strides of the others as they were."""
    copies = np.stack([array.base] * times)
    strides = copies.strides[0], *array.strides
    return np.lib.stride_tricks.as_strided(copies, (times, *array.shape), strides)
