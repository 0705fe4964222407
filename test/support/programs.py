"""Random builder kernels with their arguments, and how to shrink one that fails."""

import contextlib
import operator
import random
import re
from dataclasses import dataclass, replace

import numpy as np

import tilewright as tw
import tilewright.language as tl
from support import whole_arrays
from support.expressions import WHOLE_AXES, Generator, Input, Node, Scope, spell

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

    @staticmethod
    def random(seed):
        choose = random.Random(seed)
        has_grid, extents = choose.choice(
            [
                (False, (*WHOLE_AXES * 3, 1, 3, 4)),
                (False, WHOLE_AXES),
                (False, WHOLE_AXES),
                (True, (1, 2, 3, 4, 5, 6, 8, "B")),
                (True, (1, 2, 3, 4)),
                (True, (16, 16, 32, 24)),
                (True, (*WHOLE_AXES, 2, 3)),
            ]
        )
        lengths, tiles = [0, 1, *range(2, 10), 8, 16, 16, 40], [1, 2, 3, 4, 8, 16, None]
        if not has_grid and choose.random() < 0.35:
            # Large enough for bulk copies and repacking.
            lengths, tiles = [16, 17, 24, 33, 40, 48], [16, 16, 32, None]
        sizes = {axis: choose.choice(lengths) for axis in WHOLE_AXES}
        sizes["B"] = choose.choice([2, 4, 8])
        dtype = choose.choice(["int32", "float32"])
        generator = Generator(choose, dtype, extents, sizes, has_grid)
        scope = Scope(choose.choice([1, 2, 2, 2, 3, 3]), counters=("i", "j") if has_grid else ())
        shapes = [generator.shape(choose.choice([0, 1, 1, 2, 2, 2, 3])) for _ in range(2)]
        outputs = [generator.value(shape, scope) for shape in shapes[: choose.choice([1, 1, 2])]]
        if extents == WHOLE_AXES and dtype == "float32" and sizes["n"]:
            outputs = [generator.row_statistic()]
        writes = ["OUT.store(VALUE)"] * 4 + ["OUT.store(OUT.load() + VALUE)"]
        writes += ["tl.atomic_add(OUT, VALUE)", "OUT.store(VALUE, OUT.load() > 0)"]
        options = {axis: choose.choice(tiles) for axis in WHOLE_AXES}
        options |= {name: choose.choice([None, True]) for name in ("persistent", "bulk_copies")}
        options |= {"B": sizes["B"], "band": choose.choice([None, None, 2, 3])}
        options |= {"splits": choose.choice([None, None, 2, 3]), "repack": choose.random() < 0.5}
        chosen = tuple(choose.choice(writes) for _ in outputs)
        return Case(seed, dtype, sizes, has_grid, generator.inputs, tuple(outputs), chosen, options)

    @property
    def source(self):
        lines = []
        for number, (value, write) in enumerate(zip(self.outputs, self.writes, strict=True)):
            out = f"out{number}"
            if self.has_grid:
                # The values in overhang are in part unspecified, but not which lanes those are.
                value = Node("tl.fill({0}, 77)", value.shape, (value,))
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
        return "\n".join([f"seed {self.seed}: {self.options}", *lines, self.source])

    def arguments(self):
        arrays = {name: _array(name, array, self.seed) for name, array in self.parameters.items()}
        return arrays | {"turns": self.seed % 4}

    def kernel(self):
        with tw.Builder("fuzzed") as b:
            names = {
                name: b.array(name, array.declared, array.dtype, other=array.other)
                for name, array in self.parameters.items()
            }
            names |= {
                "turns": b.scalar("turns", int),
                "B": tw.Symbol("B", meta=True, lower_bound=2),
            }
            with (
                b.grid(*names["out0"].shape[:2])
                if self.has_grid
                else contextlib.nullcontext() as at
            ):
                self._execute(b, tl, names | dict(zip("ij", at or (), strict=False)))
        return _configured(b.kernel, self.options, self.arguments())

    def run_with_numpy(self, arguments):
        views = {name: whole_arrays.View(arguments[name]) for name in self.parameters}
        with np.errstate(all="ignore"):
            self._execute(whole_arrays, whole_arrays, arguments | views)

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
    return arrange(np.array(rng.integers(-3, 5, size), array.dtype))


def _configured(kernel, options, arguments):
    """The kernel with those `options` that it can take."""
    options = {name: value for name, value in options.items() if value is not None}
    while True:
        configured = kernel.configure(**options)
        try:
            configured._specialize(**arguments)
        except tw.Error as error:
            unwanted = re.search(r"has no tile '(\w)'|axis (\w) has to fit", error.message)
            name = unwanted and (unwanted[1] or unwanted[2])
            if options.pop("splits" if "no reduction" in error.message else name, None) is None:
                raise
        else:
            return configured
