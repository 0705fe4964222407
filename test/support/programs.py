"""Random builder kernels with their arguments, and how to shrink one that fails."""

import operator
import random
import re
from dataclasses import dataclass, replace

import numpy as np

import tilewright as tw
import tilewright.language as tl
from support import whole_arrays
from support.expressions import POWERS_OF_TWO, WHOLE_AXES, Generator, Input, Node, Scope, spell
from support.whole_arrays import View
from tilewright.core.dtypes import as_dtype

GRID = (2, 2)


@dataclass(frozen=True)
class Case:
    seed: int
    dtype: str
    sizes: dict[str, int]
    has_grid: bool
    inputs: dict[str, Input]
    outputs: tuple[Node, ...]
    writes: tuple[str, ...]
    """For each output, a statement over `OUT` and `VALUE`."""
    options: dict[str, object]
    rows: tuple[int, ...] | None
    """The lengths of `n`, if it is jagged. Every array then has a batch axis in front."""

    @staticmethod
    def random(seed):
        choose = random.Random(seed)
        has_grid, extents = choose.choice(
            [
                (False, (*WHOLE_AXES * 3, 1, 3, 4)),
                (False, WHOLE_AXES),
                (False, WHOLE_AXES),
                (False, POWERS_OF_TWO),
                (False, POWERS_OF_TWO),
                (True, (1, 2, 3, 4, 5, 6, 8, "B")),
                (True, (1, 2, 3, 4)),
                (True, (16, 16, 32, 24)),
                (True, (*WHOLE_AXES, 2, 3)),
            ]
        )
        lengths, tiles = [0, 1, *range(2, 10), 8, 16, 16, 40], [1, 2, 3, 4, 8, 16, None]
        if not has_grid and choose.random() < 0.35:
            # Large enough for TMA and repacking.
            lengths, tiles = [16, 17, 24, 33, 40, 48], [16, 16, 32, None]
        sizes = {axis: choose.choice(lengths) for axis in WHOLE_AXES}
        sizes["B"] = choose.choice([2, 4, 8])
        dtype = choose.choice(["int32", "float32"] * 4 + ["int64", "float64"])
        rows = None
        if not has_grid and choose.random() < 0.3:
            rows = tuple(choose.choices([0, 1, 2, 5, 8, 17, 33], k=choose.choice([0, 1, 2, 3, 4])))
            sizes["n"] = max(rows, default=0) * (0 not in rows)
        generator = Generator(choose, dtype, extents, sizes, has_grid)
        scope = Scope(choose.choice([1, 2, 2, 2, 3, 3]), counters=("i", "j") if has_grid else ())
        shapes = [generator.shape(choose.choice([0, 1, 1, 2, 2, 2, 3])) for _ in range(2)]
        outputs = [generator.value(shape, scope) for shape in shapes[: choose.choice([1, 1, 2])]]
        if extents == WHOLE_AXES and dtype == "float32" and sizes["n"]:
            outputs = [generator.row_statistic()]
        writes = ["OUT.store(VALUE)"] * 4 + ["OUT.store(OUT.load() + VALUE)"]
        writes += ["tl.atomic_add(OUT, VALUE)", "OUT.store(VALUE, OUT.load() > 0)"]
        # More than a few tiles along an axis would only cost time.
        lengths = sizes | {"n": max(rows or [sizes["n"]])}
        options = {
            axis: choose.choice([n for n in tiles if n is None or 5 * n >= lengths[axis]])
            for axis in WHOLE_AXES
        }
        options |= {name: choose.choice([None, True]) for name in ("persistent", "bulk_copies")}
        options |= {"B": sizes["B"], "band": choose.choice([None, None, 2, 3])}
        options |= {"splits": choose.choice([None, None, 2, 3]), "repack": choose.random() < 0.5}
        options["warps"] = choose.choice([None, 1, 2, 4, 8]) if extents == POWERS_OF_TWO else None
        chosen = tuple(choose.choice(writes) for _ in outputs)
        inputs = generator.inputs
        return Case(seed, dtype, sizes, has_grid, inputs, tuple(outputs), chosen, options, rows)

    @property
    def kind(self):
        return "tiles" if self.has_grid else "whole axes" if self.rows is None else "jagged"

    def check(self, backend):
        """Compare a back end with NumPy if nothing is out of bounds, else with the interpreter."""
        kernel, actual, expected = self.kernel(), self.arguments(), self.arguments()
        backend.run(kernel, **actual)
        if self.has_grid:
            kernel(**expected)
        else:
            self.run_with_numpy(expected)
        for name in self.parameters:
            pair = (getattr(arrays[name], "values", arrays[name]) for arrays in (actual, expected))
            wide = (array.astype(np.float64) for array in pair)
            np.testing.assert_allclose(*wide, 2e-5, 1e-4, True, f"wrong {name}")

    @property
    def source(self):
        lines = []
        for number, (value, write) in enumerate(zip(self.outputs, self.writes, strict=True)):
            out = f"out{number}"
            if self.has_grid or self.seed % 2:
                # Values out of bounds are in part unspecified, but not which elements those are.
                value = Node("tl.fill({0}, 77)", value.shape, (value,))
            if self.has_grid:
                tile = spell([-1 if n in WHOLE_AXES else n for n in value.shape])
                out += (
                    f"[i, j].tile({tile})[{spell([0] * len(value.shape))}]"
                    if value.shape
                    else "[i, j]"
                )
            lines.append(write.replace("OUT", out).replace("VALUE", str(value)))
        return "\n".join(lines)

    @property
    def parameters(self):
        used = set(re.findall(r"x\d+", self.source))
        found = {name: array for name, array in self.inputs.items() if name in used}
        lengths = tuple(self.sizes[axis] for axis in WHOLE_AXES)
        found["sizes"] = Input(lengths, WHOLE_AXES, "int8", "packed", None)
        for number, value in enumerate(self.outputs):
            shape, declared = tuple(self.sizes.get(n, n) for n in value.shape), value.shape
            if self.has_grid:
                declared = (None, None, *(n if n in WHOLE_AXES else None for n in declared))
                cuts = [isinstance(n, int) and n > 2 and self.seed % 2 for n in value.shape]
                shape = (*GRID, *map(operator.sub, shape, cuts))
            layout = ("packed", "packed", "transposed", "stepped", "reversed")[self.seed % 5]
            found[f"out{number}"] = Input(shape, declared, self.dtype, layout, None)
        return found

    def __str__(self):
        lines = [f"{name} = {array}" for name, array in self.parameters.items()]
        return "\n".join(
            [f"seed {self.seed}: {self.options}, rows {self.rows}", *lines, self.source]
        )

    def arguments(self):
        arrays = {name: self._argument(name, array) for name, array in self.parameters.items()}
        return arrays | {"iterations": self.seed % 4}

    def _argument(self, name, array):
        if self.rows is None:
            return _array(name, array, self.seed)
        if "n" not in array.declared:
            return _array(name, replace(array, shape=(len(self.rows), *array.shape)), self.seed)
        shape = sum(self.rows), *_beside_n(array, array.shape)
        offsets = np.cumsum([0, *self.rows], dtype=self._offset_type)
        return tw.Jagged(_array(name, replace(array, shape=shape), self.seed), offsets)

    @property
    def _offset_type(self):
        return "int64" if self.seed % 3 else "int32"

    def _declare(self, b, name, array):
        if self.rows is not None and "n" in array.declared:
            shape = "batch", "n", *_beside_n(array, array.declared)
            return b.jagged(name, shape, array.dtype, offsets=self._offset_type, other=array.other)
        batch = () if self.rows is None else ("batch",)
        return b.array(name, (*batch, *array.declared), array.dtype, other=array.other)

    def kernel(self):
        with tw.Builder("fuzzed") as b:
            views = {name: self._declare(b, name, array) for name, array in self.parameters.items()}
            names = {
                "iterations": b.scalar("iterations", int),
                "B": tw.Symbol("B", meta=True, lower_bound=2),
            }
            if self.has_grid:
                with b.grid(*views["out0"].shape[:2]) as (i, j):
                    self._execute(b, tl, names | views | {"i": i, "j": j})
            elif self.rows is None:
                self._execute(b, tl, names | views)
            else:
                with b.grid(views["sizes"].batch) as (row,):
                    self._execute(b, tl, names | self._rows(views, lambda x: x[row]))
        return _configured(b.kernel, self.options, self.arguments(), max(self.rows or [0]))

    def run_with_numpy(self, arguments):
        if self.rows is None:
            programs = [{name: View(arguments[name]) for name in self.parameters}]
        else:
            programs = [
                self._rows(arguments, lambda x, row=row: View(_row(x, row)))
                for row in range(len(self.rows))
            ]
        for views in programs:
            with np.errstate(all="ignore"):
                self._execute(whole_arrays, whole_arrays, arguments | views)

    def _rows(self, batches, row_of):
        """One row of each array, with `n` where the expressions expect it."""
        views = {name: row_of(batches[name]) for name in self.parameters}
        for name, array in self.parameters.items():
            if "n" in array.declared:
                order = list(range(1, len(array.shape)))
                order.insert(array.declared.index("n"), 0)
                views[name] = views[name].permute(order)
        return views

    def _execute(self, b, language, names):
        names |= dict(zip(WHOLE_AXES, names["sizes"].shape, strict=True))
        names |= {"b": b, "tl": language, "T": getattr(language, self.dtype), "add": operator.add}
        exec(self.source, names)

    def smaller(self):
        """Cases that are simpler than this one. Some use a name outside its scope."""
        for value, write in zip(self.outputs, self.writes, strict=True):
            for part in _parts(value):
                if "condition" not in part.shape and (part,) != self.outputs:
                    yield replace(self, outputs=(part,), writes=(write,))
        for number, value in enumerate(self.outputs):
            for simpler in _simpler(value):
                outputs = (*self.outputs[:number], simpler, *self.outputs[number + 1 :])
                yield replace(self, outputs=outputs)


def _beside_n(array, sizes):
    return [size for size, name in zip(sizes, array.declared, strict=True) if name != "n"]


def _row(x, row):
    return (
        x.values[x.offsets[row] : x.offsets[row + 1]] if isinstance(x, tw.Jagged) else x[row, ...]
    )


def _parts(node):
    for child in node.children:
        yield from _parts(child)
    yield node


def _simpler(node):
    yield from (child for child in node.children if child.shape == node.shape)
    if "condition" not in node.shape and not node.template.startswith("tl.full"):
        yield Node(f"tl.full({spell(node.shape)}, 1, T)", node.shape)
    for number, child in enumerate(node.children):
        for simpler in _simpler(child):
            children = (*node.children[:number], simpler, *node.children[number + 1 :])
            yield replace(node, children=children)


def _array(name, array, seed):
    shape, every = array.shape, [slice(None)] * len(array.shape)
    sources = {
        "packed": (shape, lambda x: x),
        "transposed": (shape[::-1], np.transpose),
        "stepped": (
            [2 * n + 1 for n in shape],
            lambda x: x[(*(slice(1, None, 2) for _ in every), ...)],
        ),
        "reversed": (shape, lambda x: x[(*(slice(None, None, -1) for _ in every), ...)]),
        "shifted": ([n + 1 for n in shape], lambda x: x[(*(slice(1, None) for _ in every), ...)]),
        "repeated": (shape[1:], lambda x: np.broadcast_to(x, shape)),
    }
    size, arrange = sources[array.layout]
    rng = np.random.default_rng([seed, *name.encode()])
    return arrange(np.array(rng.integers(-3, 5, size)).astype(as_dtype(array.dtype).numpy))


def _configured(kernel, options, arguments, longest_row):
    """The kernel with those `options` that it can take."""
    options = {name: value for name, value in options.items() if value is not None}
    while True:
        configured = kernel.configure(**options)
        try:
            text, _ = configured._specialize(**arguments)
        except tw.Error as error:
            unwanted = re.search(r"has no tile '(\w)'|axis (\w) has to fit", error.message)
            name = unwanted and (unwanted[1] or unwanted[2])
            if options.pop("splits" if "no reduction" in error.message else name, None) is None:
                raise
        else:
            must_fit = re.search(r'resident = \[[^]]*"n"', text)
            if not must_fit or options.get("n", longest_row) >= longest_row:
                return configured
            del options["n"]
