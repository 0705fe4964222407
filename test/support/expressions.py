"""Random expressions of the tile language, as Python source.

A shape holds numbers, the whole axes `m`, `n` and `k`, and the block size `B`. All values are small
whole numbers of the type `T`, so that the order of a sum does not matter.
"""

import math
from dataclasses import dataclass, field, replace

from support.views import random_chain
from tilewright.core import geometry

WHOLE_AXES = ("m", "n", "k")
POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64)
"""Extents that need no masks, and vary the layouts that Triton picks."""
NARROW = {"int32": "int8", "float32": "float16"}
"""What tensor cores multiply, for each type that they add in."""
STORED = ("int8", "int16", "int64", "float16", "bfloat16", "float8_e4m3fn", "float64")
"""Types that hold every input exactly."""


@dataclass(frozen=True)
class Node:
    template: str
    """Source, with `{0}`, `{1}` ... for the children."""
    shape: tuple
    children: tuple["Node", ...] = ()

    def __str__(self):
        return self.template.format(*self.children)


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    declared: tuple
    dtype: str
    layout: str
    other: int | None


@dataclass(frozen=True)
class Scope:
    depth: int
    values: tuple[Node, ...] = ()
    counters: tuple[str, ...] = ()
    """The integer scalars that views may be indexed with."""

    def deeper(self, *values, counter=None):
        counters = (*self.counters, counter) if counter else self.counters
        return Scope(self.depth - 1, (*self.values, *values), counters)


def spell(items):
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


_STEP_SOURCES = {
    geometry.Tile: lambda s: f".tile({s.shape}, {s.strides}, {s.dilation}, {s.floor_mode})",
    geometry.Expand: lambda s: f".expand({s.shape})",
    geometry.Squeeze: lambda s: f".squeeze({s.axes})",
    geometry.Unsqueeze: lambda s: f".unsqueeze({s.axis})",
    geometry.Permute: lambda s: f".permute({s.order})",
    geometry.Flatten: lambda s: f".flatten({s.start}, {s.stop})",
    geometry.Ravel: lambda s: ".ravel()",
    geometry.Pad: lambda s: f".pad({tuple(zip(s.before, s.after, strict=True))})",
    geometry.Slice: lambda s: f"[{':, ' * s.axis}{s.start}:{s.stop}:{s.step}]",
}


def random_view(choose, shape, length):
    """The source of a chain of steps that leaves one level, and the model of that view."""
    chain, model = random_chain(choose, shape, length, one_level=True)
    return "".join(_STEP_SOURCES[type(step)](step) for step, _ in chain), model


@dataclass
class Generator:
    choose: object
    """A `random.Random`."""
    dtype: str
    extents: tuple
    """What an axis of a tile may be."""
    sizes: dict[str, int]
    has_grid: bool
    """Without a grid nothing is out of bounds, so NumPy can run the same source."""
    inputs: dict[str, Input] = field(default_factory=dict)
    names: int = 0

    def value(self, shape, scope):
        if scope.depth <= 0:
            return self.leaf(shape, scope)
        makers = [self.leaf, self.shared, self.call, self.branch, self.reduction, self.reduction]
        makers += [self.elementwise] * 3 + [self.loop] * 2
        moves = [self.scan, self.gather, self.broadcast, self.reshape, self.reorder]
        makers += moves * bool(shape) * (3 if self.extents == POWERS_OF_TWO else 1)
        makers += [self.walk] * 2 * (self.has_grid and len(shape) < 3)
        makers += [self.transpose, self.dot, self.dot] * (len(shape) > 1)
        return self.choose.choice(makers)(shape, scope) or self.value(shape, scope)

    def node(self, template, shape, scope, *shapes):
        return Node(template, shape, tuple(self.value(s, scope.deeper()) for s in shapes))

    def shape(self, rank):
        shape = ()
        while len(shape) < rank:
            shape += (self.extent(shape),)
        return shape

    def extent(self, beside):
        """One more axis for a tile. It spans no whole axis twice, and stays small."""
        elements = math.prod(self.sizes.get(extent, extent) or 1 for extent in beside)
        most = 2**17 if self.extents == WHOLE_AXES else 2**14 if len(beside) < 3 else 2**11
        most = min(most, 2**12) if self.extents == POWERS_OF_TWO else most
        fitting = [n for n in self.extents if elements * self.sizes.get(n, n) <= most]
        return self.choose.choice(
            [n for n in fitting if n not in beside or n not in self.sizes] or [2]
        )

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def leaf(self, shape, scope):
        known = [value for value in scope.values if value.shape == shape]
        roll = self.choose.random()
        if known and roll < 0.6:
            return self.choose.choice(known)
        if roll > 0.93:
            return Node(f"tl.full({spell(shape)}, {self.choose.randint(-2, 3)}, T)", shape)
        if roll > 0.86 and len(shape) == 1:
            return Node(f"tl.cast(tl.arange(0, {shape[0]}), T)", shape)
        if roll > 0.8 and not shape and scope.counters:
            return Node(f"tl.cast({self.choose.choice(scope.counters)}, T)", shape)
        if roll > 0.75 and self.has_grid and scope.depth >= 0:
            plain = Scope(-1, counters=scope.counters)
            mask, index = self.leaf(shape, plain), self.leaf(self.smaller(shape), plain)
            # Along a whole axis of size 1, the interpreter cannot tell what an index varies on.
            if self.choose.random() < 0.5 or not shape or 1 in map(self.sizes.get, shape):
                load = f"{self.view(shape, scope)}.load({{0}} > 0, 5)"
                return Node(load, shape, (mask,))
            array = self.array((self.choose.randint(1, 5),), (None,), self.dtype)
            guard = self.choose.choice(["", "{1} > 0, 5"])
            return Node(f"{array}[{self.indices(shape)}].load({guard})", shape, (index, mask))
        if 0.6 < roll < 0.7:
            view = self.view(shape, scope, self.choose.choice(STORED))
            return Node(f"tl.cast({view}.load(), T)", shape)
        return Node(f"{self.view(shape, scope)}.load()", shape)

    def indices(self, shape):
        """The source of `{0}` as indices, which is broadcast before its arithmetic or after."""
        type, shape = self.choose.choice(["tl.int32", "tl.int64"]), spell(shape)
        before = f"tl.broadcast_to(tl.cast({{0}}, {type}), {shape}) + 1"
        return self.choose.choice([before, f"tl.broadcast_to(tl.cast({{0}}, {type}) + 1, {shape})"])

    def smaller(self, shape):
        """A shape that broadcasts to `shape`."""
        with_ones = tuple(self.choose.choice([n, n, n, 1]) for n in shape)
        return self.choose.choice([shape, shape, with_ones, shape[1:]])

    def array(self, shape, declared, dtype):
        layouts = ["packed"] * 4 + ["transposed", "stepped", "reversed", "shifted", "repeated"]
        name, other = self.name("x"), self.choose.choice([None, None, None, 2])
        self.inputs[name] = Input(shape, declared, dtype, self.choose.choice(layouts), other)
        return name

    def view(self, shape, scope, dtype=None):
        """A view of a new input that loads as a tile of `shape`."""
        choose, dtype = self.choose, dtype or self.dtype
        if not self.has_grid:
            order = choose.sample(range(len(shape)), len(shape))
            declared = tuple(shape[order.index(axis)] for axis in range(len(shape)))
            array = self.array(tuple(self.sizes.get(n, n) for n in declared), declared, dtype)
            return array if order == sorted(order) else f"{array}.permute({spell(order)})"
        if not shape:
            return f"{self.array((choose.randint(1, 4),), (None,), dtype)}[{self.position(scope)}]"
        if set(shape) & set(WHOLE_AXES) or choose.random() < 0.6:
            sizes = tuple(self.length(extent) for extent in shape)
            declared = [n if n in WHOLE_AXES else choose.choice([None, None, None, size or None])
                        for n, size in zip(shape, sizes, strict=True)]  # fmt: skip
            view = self.array(sizes, tuple(declared), dtype)
        else:
            sizes = tuple(choose.randint(1, 9) for _ in range(choose.randint(1, 3)))
            steps, model = random_view(choose, sizes, choose.randint(1, 3))
            if not model.elements.size:
                return self.view(shape, scope, dtype)
            extra = model.elements.ndim - len(shape)
            view = self.array(sizes, (None,) * len(sizes), dtype) + steps
            view += f".flatten(0, {extra + 1})" if extra > 0 else ".unsqueeze(0)" * -extra
        tile = spell([-1 if n in WHOLE_AXES else n for n in shape])
        positions = [self.position(scope) for _ in shape]
        if choose.random() < 0.15:
            strides = [-1 if n in WHOLE_AXES else choose.randint(1, 3) for n in shape]
            tile += f", {spell(strides)}"
            # There may be no tile at all, and the builder refuses an index that is sure to miss.
            positions = [f"{position} + j // 2" for position in positions]
        index = ", ".join(
            "0" if n in WHOLE_AXES else at for n, at in zip(shape, positions, strict=True)
        )
        return f"{view}.tile({tile})[{index}]"

    def length(self, extent):
        """The size of an array's axis that is cut into tiles of `extent`."""
        size = self.sizes.get(extent, extent)
        if extent in WHOLE_AXES:
            return size
        whole = size * self.choose.randint(1, 3)
        return self.choose.choice(
            [whole, max(whole - 8, 8), whole + 1, max(whole - 1, 0), whole + 2]
        )

    def position(self, scope):
        counter = self.choose.choice(scope.counters)
        return self.choose.choice(
            ["0", "0", counter, counter, counter, f"{counter} // 2", f"{counter} - 1"]
        )

    def elementwise(self, shape, scope):
        templates = [
            "({0} + {1})",
            "({0} - {1})",
            "(({0} % 3) * {1})",
            "tl.maximum({0}, {1})",
            "tl.where({0} > 1, 2, {1})",
            "({0} * 0 + {1})",
            "(tl.fill({0}, 3) + {1})",
            "({0} // 2 + tl.abs({1}))",
        ]
        shapes = self.choose.sample([shape, self.smaller(shape)], 2)
        return self.node(self.choose.choice(templates), shape, scope, *shapes)

    def shared(self, shape, scope):
        name, bound = self.name("v"), self.value(shape, scope.deeper())
        body = self.value(shape, scope.deeper(Node(name, shape)))
        return Node(f"(lambda {name}: {{1}} + {name})({{0}})", shape, (bound, body))

    def call(self, shape, scope):
        """A helper, which may also use the values and the views around it."""
        name, argument = self.name("v"), self.value(shape, scope.deeper())
        body = self.value(shape, scope.deeper(Node(name, shape)))
        helper = f"b.helper(lambda {name}: {{1}} - {name})"
        twice = f"(lambda f: f(f({{0}})))({helper})"
        return Node(self.choose.choice([f"{helper}({{0}})", twice]), shape, (argument, body))

    def reduction(self, shape, scope):
        if len(shape) > 2:
            return None
        axis, extent = self.choose.randint(0, len(shape)), self.extent(shape)
        templates = ["tl.sum({0}, AXIS)"] * 3
        if self.sizes.get(extent) != 0:
            templates += ["tl.reduce({0}, AXIS, add)", "tl.cast(tl.argmax({0}, AXIS), T)"]
        templates += ["tl.maximum(tl.max({0}, AXIS), -9)", "tl.minimum(tl.min({0}, AXIS), 9)"]
        template = self.choose.choice(templates).replace("AXIS", str(axis))
        return self.node(template, shape, scope, (*shape[:axis], extent, *shape[axis:]))

    def scan(self, shape, scope):
        axis, reverse = self.choose.randrange(len(shape)), self.choose.random() < 0.3
        templates = [
            f"tl.cumsum({{0}}, {axis}, reverse={reverse})",
            f"tl.associative_scan({{0}}, {axis}, add, reverse={reverse})",
        ]
        return self.node(self.choose.choice(templates), shape, scope, shape)

    def gather(self, shape, scope):
        axis = self.choose.randrange(len(shape))
        others = shape[:axis] + shape[axis + 1 :]
        is_power = self.extents == POWERS_OF_TWO
        length = self.extent(others) if is_power else self.choose.choice([1, 3, 4, 6])
        source = (*shape[:axis], length, *shape[axis + 1 :])
        index = f"tl.cast({{1}}, tl.int32) % {source[axis]}"
        return self.node(f"tl.gather({{0}}, {index}, {axis})", shape, scope, source, shape)

    def reorder(self, shape, scope):
        axis = self.choose.randrange(len(shape))
        if not isinstance(size := shape[axis], int):
            return None
        choices = [
            (f"tl.flip({{0}}, {axis})", [size]),
            (f"tl.sort({{0}}, {axis})", [size]),
            (f"tl.topk({{0}}, {size}, {axis})", [2 * size]),
        ]
        if size > 1:
            choices.append((f"tl.cat({{0}}, {{1}}, dim={axis})", [size // 2, size - size // 2]))
        template, lengths = self.choose.choice(choices)
        sources = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
        return self.node(template, shape, scope, *sources)

    def broadcast(self, shape, scope):
        axis = self.choose.randrange(len(shape))
        template = f"tl.broadcast_to(tl.expand_dims({{0}}, {axis}), {spell(shape)})"
        return self.node(template, shape, scope, shape[:axis] + shape[axis + 1 :])

    def reshape(self, shape, scope):
        axis = self.choose.randrange(len(shape))
        group = shape[axis : axis + self.choose.randint(1, 2)]
        if not all(isinstance(size, int) for size in group):
            return None
        elements = math.prod(group)
        first = self.choose.choice([n for n in range(1, elements + 1) if elements % n == 0])
        regrouped = (first, elements // first) if len(shape) - len(group) < 2 else (elements,)
        source = (*shape[:axis], *regrouped, *shape[axis + len(group) :])
        return self.node(f"tl.reshape({{0}}, {spell(shape)})", shape, scope, source)

    def transpose(self, shape, scope):
        order = self.choose.sample(range(len(shape)), len(shape))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        return self.node(f"tl.permute({{0}}, {spell(order)})", shape, scope, source)

    def dot(self, shape, scope):
        depth = self.extent(shape)
        shapes = (*shape[:-1], depth), (*shape[:-2], depth, shape[-1])
        if self.choose.random() < 0.5:
            return self.node("tl.dot({0} % 5, {1} - 1)", shape, scope, *shapes)
        lhs, rhs = (self.view(part, scope, NARROW.get(self.dtype)) for part in shapes)
        return self.node(f"tl.dot({lhs}.load(), {rhs}.load(), {{0}})", shape, scope, shape)

    def condition(self, scope):
        if scope.counters and self.choose.random() < 0.5:
            return Node(f"({self.choose.choice(scope.counters)} % 2 == 0)", ("condition",))
        return self.node("(tl.fill({0}, 1) > 0)", ("condition",), replace(scope, depth=2), ())

    def branch(self, shape, scope):
        sides = self.node("", shape, scope, shape, shape).children
        template = "b.branch({2}, lambda: {0}, lambda: {1})"
        return Node(template, shape, (*sides, self.condition(scope)))

    def loop(self, shape, scope):
        counter, state = self.name("t"), Node(self.name("s"), shape)
        start = self.value(shape, replace(scope, depth=min(scope.depth - 1, 1)))
        body = self.value(shape, scope.deeper(state, counter=counter))
        update = self.choose.choice(
            [f"{state} + {{1}}"] * 3 + ["{1}", f"tl.maximum({state}, {{1}})"]
        )
        stop = self.choose.choice(["0", "1", "2", "3", "iterations", "iterations", *scope.counters])
        template = f"b.loop(0, {stop}, lambda {counter}, {state}: {update}, {{0}})"
        if self.choose.random() < 0.2:
            iteration = f"(lambda {counter}, {state}: ({counter} + 1, {update}))(*both)"
            goes_on = f"lambda both: both[0] < {stop}"
            template = f"b.while_loop({goes_on}, lambda both: {iteration}, (0, {{0}}))[1]"
        return Node(template, shape, (start, body))

    def walk(self, shape, scope):
        """A loop over the tiles of axis `k`, as in a matmul or a long sum."""
        if set(shape) & set(WHOLE_AXES):
            return None
        choose, counter, state = self.choose, self.name("t"), self.name("s")
        step = choose.choice([n for n in self.extents if n not in WHOLE_AXES])

        def load(tile, axis, dtype):
            sizes = [self.sizes["k"] if a == axis else self.length(n) for a, n in enumerate(tile)]
            declared = tuple("k" if a == axis else None for a in range(len(tile)))
            index = [counter if a == axis else self.position(scope) for a in range(len(tile))]
            view = f"{self.array(tuple(sizes), declared, dtype)}.tile({spell(tile)})"
            return f"{view}[{spell(index)}].load()"

        if len(shape) == 2 and choose.random() < 0.7:
            narrow = NARROW.get(self.dtype, self.dtype)
            lhs, rhs = load((shape[0], step), 1, narrow), load((step, shape[1]), 0, narrow)
            update = f"{state} + tl.dot({lhs}{choose.choice(['', '', ' + 1'])}, {rhs})"
        else:
            elements = load((*shape, step), len(shape), self.dtype)
            update = f"{state} + tl.{choose.choice(['sum', 'max'])}({elements} - 1, {len(shape)})"
        first = choose.choice(["0", "0", "1", "j"])
        stop = f"(k + {step} - 1) // {step}" if isinstance(step, int) else "iterations"
        return self.node(
            f"b.loop({first}, {stop}, lambda {counter}, {state}: {update}, {{0}})",
            shape,
            scope,
            shape,
        )

    def row_statistic(self):
        """Something like a softmax or a variance over `n`, maybe under a mask on coordinates.

        Its value is not whole, so nothing may be computed from it.
        """
        choose, scope = self.choose, Scope(self.choose.choice([1, 1, 2]))
        tests = ["ROW >= COLUMN", "ROW + iterations > COLUMN", "ROW - 3 <= COLUMN", "COLUMN < 5"]
        tests += [
            "2 * COLUMN > ROW",
            "COLUMN != ROW",
            "n - COLUMN >= m - ROW",
            "COLUMN // 2 <= ROW",
        ]
        mask = choose.choice([" & ", " & ", " | "]).join(
            f"({test})" for test in choose.sample(tests, choose.randint(1, 2))
        )
        mask = mask.replace("ROW", "tl.arange(0, m)[:, None]")
        mask = mask.replace("COLUMN", "tl.arange(0, n)[None, :]")
        lhs, rhs = (self.view(shape, scope, "float16") for shape in [("m", "k"), ("k", "n")])
        products = [f"tl.dot({lhs}.load(), {rhs}.load()) / 32", "tl.dot({2} % 3, {3} % 2) * -0.25"]
        scores = choose.choice(["{0} % 7 * 0.5", *products])
        fill = choose.choice(["-float('inf')", "-float('inf')", "-1e4", "0.0"])
        scores = choose.choice([scores, *[f"tl.where({mask}, {scores}, {fill})"] * 2])
        weights = choose.choice(["tl.exp(s - TOP)", "tl.exp2((s - TOP) * 1.5)", "tl.exp(s - TOP)"])
        template, shape = choose.choice(
            [
                ("tl.log(tl.sum(p, 1)) + tl.max(s, 1)", ("m",)),
                ("p / tl.sum(p, 1)[:, None]", ("m", "n")),
                ("tl.dot(p / tl.sum(p, 1)[:, None], {1} % 3)", ("m", "k")),
                ("tl.dot(p, {1} % 3) / tl.sum(p, 1)[:, None]", ("m", "k")),
                ("tl.sum(p * p, 1) + tl.sum(p + 1, 1)", ("m",)),
                ("tl.sum(p * tl.maximum(s, -5), 1) / tl.sum(p, 1)", ("m",)),
                ("tl.sum(tl.sum(p, 1), 0)", ()),
                ("tl.dot(tl.maximum(s, 0), {1} % 3)", ("m", "k")),
                (f"tl.dot(tl.where({mask}, tl.maximum(s, -5), 0), {{1}} % 3)", ("m", "k")),
                (
                    "tl.sum(tl.abs(tl.maximum(s, -5) - tl.sum(tl.maximum(s, -5), 1)[:, None]), 1)",
                    ("m",),
                ),
            ]
        )
        weights = weights.replace("TOP", "tl.max(s, 1)[:, None]")
        template = f"(lambda s: (lambda p: {template})({weights}))({scores})"
        return self.node(template, shape, scope, ("m", "n"), ("n", "k"), ("m", "k"), ("k", "n"))
