"""Random chains of view steps, and what NumPy makes of them.

A model of a view is an array, over all its levels, of flat indices into the source.
"""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.core import geometry
from tilewright.core.geometry import WHOLE

OUT_OF_BOUNDS, PADDING = -1, -2


@dataclass(frozen=True)
class Model:
    elements: np.ndarray
    ranks: tuple[int, ...]
    """How many axes each level has."""

    @staticmethod
    def of(shape):
        return Model(np.arange(math.prod(shape)).reshape(shape), (len(shape),))

    @property
    def levels(self):
        sizes = iter(self.elements.shape)
        return tuple(tuple(next(sizes) for _ in range(rank)) for rank in self.ranks)

    def then(self, step, level=0):
        rule = _RULES[type(step)]
        elements, ranks = rule(step, self.elements, sum(self.ranks[:level]), self.ranks[level:])
        return Model(np.asarray(elements), (*self.ranks[:level], *ranks))


def _take(elements, axis, indices):
    """`np.take`, where an index out of range gives `OUT_OF_BOUNDS`."""
    size, indices = elements.shape[axis], np.asarray(indices)
    widths = [(0, int(other == axis)) for other in range(elements.ndim)]
    extended = np.pad(elements, widths, constant_values=OUT_OF_BOUNDS)
    return extended.take(np.where((indices >= 0) & (indices < size), indices, size), axis)


def _tile(step, elements, first, ranks):
    rank = ranks[0]
    for axis in reversed(range(rank)):
        extent, dilation = elements.shape[first + axis], step.dilation[axis]
        size = extent if step.shape[axis] == WHOLE else step.shape[axis]
        stride = max(size, 1) if step.strides[axis] == WHOLE else step.strides[axis]
        rounding = math.floor if step.floor_mode else math.ceil
        count = max(rounding((extent - dilation * (size - 1) - 1) / stride) + 1, 0)
        indices = np.arange(count)[:, None] * stride + np.arange(size) * dilation
        elements = _take(elements, first + axis, indices)
    inner = [first + 2 * axis + 1 for axis in range(rank)]
    return np.moveaxis(elements, inner, range(first + rank, first + 2 * rank)), (rank, *ranks)


def _expand(step, elements, first, ranks):
    shape = list(elements.shape)
    for axis, size in enumerate(step.shape, first):
        shape[axis] = shape[axis] if size == WHOLE else size
    return np.broadcast_to(elements, shape), ranks


def _squeeze(step, elements, first, ranks):
    axes = tuple(first + axis for axis in step.axes)
    return elements.squeeze(axes), (ranks[0] - len(axes), *ranks[1:])


def _unsqueeze(step, elements, first, ranks):
    return np.expand_dims(elements, first + step.axis), (ranks[0] + 1, *ranks[1:])


def _permute(step, elements, first, ranks):
    moved = [first + axis for axis in step.order]
    return np.moveaxis(elements, moved, sorted(moved)), ranks


def _flatten(step, elements, first, ranks):
    shape, start, stop = elements.shape, first + step.start, first + step.stop
    merged = (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])
    return elements.reshape(merged), (ranks[0] - (stop - start) + 1, *ranks[1:])


def _pad(step, elements, first, ranks):
    widths = [(0, 0)] * elements.ndim
    widths[first : first + ranks[0]] = zip(step.before, step.after, strict=True)
    return np.pad(elements, widths, constant_values=PADDING), ranks


def _slice(step, elements, first, ranks):
    before = [slice(None)] * (first + step.axis)
    return elements[(*before, slice(step.start, step.stop, step.step))], ranks


def _index(step, elements, first, ranks):
    for axis, position in reversed(list(enumerate(step.positions, first))):
        if position is not None:
            elements = _take(elements, axis, position)
    kept = step.positions.count(None)
    return elements, ranks[1:] if not kept and len(ranks) > 1 else (kept, *ranks[1:])


_RULES = {
    geometry.Tile: _tile,
    geometry.Expand: _expand,
    geometry.Squeeze: _squeeze,
    geometry.Unsqueeze: _unsqueeze,
    geometry.Permute: _permute,
    geometry.Flatten: _flatten,
    geometry.Ravel: lambda step, elements, first, ranks: (elements, (sum(ranks),)),
    geometry.Pad: _pad,
    geometry.Slice: _slice,
    geometry.Index: _index,
}


def random_step(choose, shape):
    """A valid step for a level of `shape`. `choose` is a `random.Random`."""
    axes = range(len(shape))
    if not shape:
        return geometry.Unsqueeze(0)

    def each(*options):
        return tuple(choose.choice(options) for _ in axes)

    def limit():
        return choose.choice([None, None, choose.randint(-9, 9)])

    start, ones = choose.choice(axes), [axis for axis in axes if shape[axis] == 1]
    tile = geometry.Tile(
        each(WHOLE, 1, 2, 3, 4), each(WHOLE, WHOLE, 1, 2, 3), each(1, 1, 2), choose.random() < 0.3
    )
    return choose.choice(
        [
            tile,
            tile,
            geometry.Expand(tuple(choose.randint(1, 3) if n == 1 else WHOLE for n in shape)),
            geometry.Squeeze(tuple(choose.sample(ones, choose.randint(0, len(ones))))),
            geometry.Unsqueeze(choose.randint(0, len(shape))),
            geometry.Permute(tuple(choose.sample(axes, len(shape)))),
            geometry.Flatten(start, choose.randint(start + 1, len(shape))),
            geometry.Ravel(),
            geometry.Pad(each(0, 0, 1, 2), each(0, 0, 1, 3)),
            geometry.Slice(start, limit(), limit(), choose.choice([1, 1, 2, 3, -1, -2])),
            geometry.Index(tuple(choose.choice([None, choose.randint(0, n)]) for n in shape)),
        ]
    )


def random_chain(choose, shape, length, *, one_level=False):
    """Up to `length` pairs of a step and its level, and the model of the view that they make.

    With `one_level`, there is no `Index`, and a `Ravel` follows each `Tile`.
    """
    model, chain = Model.of(shape), []
    for _ in range(length):
        level = choose.randrange(len(model.ranks))
        step = random_step(choose, model.levels[level])
        after = model.then(step, level)
        is_small = after.elements.size <= 4000 and after.elements.ndim <= 7
        if is_small and not (one_level and isinstance(step, geometry.Index)):
            model = after
            chain.append((step, level))
        if one_level and len(model.ranks) > 1:
            model = model.then(geometry.Ravel())
            chain.append((geometry.Ravel(), 0))
    return chain, model
