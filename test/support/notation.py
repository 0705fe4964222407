"""Seeded random calls of the operations that `tilewright.ein` shares with einx."""

import math
import random
from dataclasses import dataclass, field

import numpy as np

REDUCTIONS = [
    "sum",
    "mean",
    "var",
    "std",
    "prod",
    "count_nonzero",
    "any",
    "all",
    "max",
    "min",
    "logsumexp",
]
VARIADIC = ["add", "multiply", "logical_and", "logical_or", "maximum", "minimum", "logaddexp"]
BINARY = [
    "subtract",
    "true_divide",
    "floor_divide",
    "divide",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
]
BINARY += ["equal", "not_equal"]
ON_INTEGERS = {*REDUCTIONS, *VARIADIC, *BINARY} - {"logsumexp", "logaddexp"}


@dataclass
class Case:
    operation: str
    description: str
    arrays: list
    keywords: dict


@dataclass(eq=False)
class Axis:
    text: str
    sizes: tuple
    """One for each repetition, if it has an ellipsis."""

    @property
    def name(self):
        return self.text.strip("[].")


@dataclass
class Maker:
    seed: int
    keywords: dict = field(default_factory=dict)

    def __post_init__(self):
        self.random, self.numbers = random.Random(self.seed), np.random.default_rng(self.seed)
        self.names = iter("abcdefghijklmnop")

    def axes(self, least, most, *, bracketed=False, ellipses=True):
        found = []
        for _ in range(self.random.randint(least, most)):
            is_repeated = ellipses and self.random.random() < 0.2
            count = self.random.randint(1 if bracketed else 0, 2) if is_repeated else 1
            sizes = tuple(self.random.choice((1, 2, 3, 3, 4, 5)) for _ in range(count))
            text = (name := next(self.names)) + "..." * is_repeated
            found.append(Axis(f"[{text}]" if bracketed else text, sizes))
            if is_repeated and sizes:
                self.keywords[name] = sizes
            elif is_repeated:
                found.pop()
        return found

    def some(self, axes):
        return [axis for axis in axes if self.random.random() < 0.6]

    def mixed(self, free, ordered=()):
        """The axes in any order that keeps that of `ordered`."""
        axes = list(ordered)
        for axis in free:
            axes.insert(self.random.randint(0, len(axes)), axis)
        return axes

    def term(self, axes):
        """Text and a shape, with some neighbours in parentheses and some axes of size 1."""
        words, shape, rest = [], [], list(axes)
        while rest:
            count = self.random.choice((1, 1, 1, 2, 3))
            group, rest = rest[:count], rest[count:]
            sizes = [size for axis in group for size in axis.sizes]
            text = " ".join(axis.text for axis in group)
            words.append(f"({text})" if count > 1 else text)
            shape += [math.prod(sizes)] if count > 1 else sizes
            self.keywords |= {a.name: a.sizes[0] for a in group if count > 1 and "." not in a.text}
            if self.random.random() < 0.1:
                words.append("1")
                shape.append(1)
        return " ".join(words), tuple(shape)

    def array(self, shape, *, integers=False):
        """Of distinct numbers that are not zero, in any layout."""
        size = math.prod(shape)
        values = self.numbers.permutation(size) - size // 2
        values = values + (values >= 0) if integers else (values + 0.25) / size * 4
        order = self.numbers.permutation(len(shape)) if self.random.random() < 0.3 else None
        if order is None:
            return values.reshape(shape)
        return values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def broadcast(self):
        axes = self.axes(0, 1, ellipses=False) if self.random.random() < 0.3 else []
        self.keywords |= {axis.name: axis.sizes[0] for axis in axes}
        return axes

    def case(self, operation, inputs, output, arrays=None):
        texts, shapes = zip(*map(self.term, inputs), strict=True)
        integers = operation in ON_INTEGERS and operation != "prod" and self.random.random() < 0.4
        arrays = [
            make(shape) if make else self.array(shape, integers=integers)
            for shape, make in zip(shapes, arrays or [None] * len(shapes), strict=True)
        ]
        description = f"{', '.join(texts)} -> {self.term(output)[0]}"
        return Case(operation, description, arrays, self.keywords)


def identity(make, operation):
    axes = make.axes(1, 4)
    return make.case(operation, [axes], make.mixed(axes + make.broadcast()))


def reduction(make, operation):
    kept, reduced = make.axes(0, 2), make.axes(1, 2, bracketed=True)
    return make.case(operation, [make.mixed(kept, reduced)], make.mixed(kept + make.broadcast()))


def elementwise(make, operation):
    count = {"where": 3}.get(operation, make.random.randint(2, 3) if operation in VARIADIC else 2)
    axes = make.axes(1, 4)
    inputs = [make.mixed(axes), *(make.mixed(make.some(axes)) for _ in range(count - 1))]
    masks = [lambda shape: make.numbers.random(shape) < 0.5] * count
    arrays = masks if "logical" in operation else [masks[0], None, None] * (operation == "where")
    return make.case(operation, inputs, make.mixed(axes), arrays)


def dot(make, operation):
    count, batch = make.random.choice((2, 2, 3)), make.axes(0, 1)
    own = [make.axes(0, 4 - count) for _ in range(count)]
    links = [[], *(make.axes(1, 4 - count, bracketed=True) for _ in range(count - 1)), []]
    inputs = [make.mixed(batch + own[n] + links[n] + links[n + 1]) for n in range(count)]
    return make.case(operation, inputs, make.mixed(batch + [a for axes in own for a in axes]))


def along(make, operation):
    is_single = "sort" in operation
    kept, whole = make.axes(0, 2), make.axes(1, 2 - is_single, bracketed=True, ellipses=False)
    if operation == "roll":
        make.keywords["shift"] = tuple(make.random.randint(-7, 7) for _ in whole)
    return make.case(operation, [make.mixed(kept, whole)], make.mixed(kept, whole))


def apart(make):
    """Axes in brackets that are no factors of a group in brackets, and their coordinate axis."""
    whole = make.axes(1, 2, bracketed=True, ellipses=False)
    return whole, Axis(f"[{len(whole)}]", (len(whole),))


def search(make, operation):
    kept, (whole, coordinate) = make.axes(0, 2), apart(make)
    case = make.case(operation, [make.mixed(kept, whole)], make.mixed(kept, [coordinate]))
    case.keywords.pop(coordinate.name, None)
    return case


def indexing(make, operation):
    (whole, _), shared, own = apart(make), make.axes(0, 1), make.axes(0, 1)
    # With no axis of its own, no two updates meet.
    points = make.axes(0, 2 * (operation != "set_at"), ellipses=False)
    target, updates = make.mixed(shared + own, whole), make.mixed(shared + own + points)
    inputs = [target, *(make.mixed(shared + points) for _ in whole)]
    arrays = [
        None,
        *(lambda shape, n=a.sizes[0]: make.numbers.integers(0, n, shape) for a in whole),
    ]
    if operation == "get_at":
        return make.case(operation, inputs, updates, arrays)
    output = make.mixed(shared + own, whole)
    return make.case(operation, [*inputs, updates], output, [*arrays, None])


FAMILIES = {
    "id": identity,
    "dot": dot,
    **dict.fromkeys(REDUCTIONS, reduction),
    **dict.fromkeys([*VARIADIC, *BINARY, "where"], elementwise),
    **dict.fromkeys(["softmax", "log_softmax", "sort", "argsort", "flip", "roll"], along),
    **dict.fromkeys(["argmax", "argmin"], search),
    **dict.fromkeys(["get_at", "set_at", "add_at", "subtract_at"], indexing),
}


def random_case(operation, seed):
    return FAMILIES[operation](Maker(seed * 100 + list(FAMILIES).index(operation)), operation)
