"""The algebra of views against NumPy, on random chains of steps."""

import math
import random

import numpy as np
import pytest

from support.views import OUT_OF_BOUNDS, PADDING, Model, random_chain
from tilewright.core import geometry, symbolic
from tilewright.core.errors import Error
from tilewright.core.geometry import WHOLE, Layout


def cases(seed, count):
    choose = random.Random(seed)
    for _ in range(count):
        shape = tuple(choose.choice([0, 1, 1, *range(2, 9)]) for _ in range(choose.randint(1, 3)))
        yield shape, *random_chain(choose, shape, choose.randint(1, 6))


def replay(shape, chain):
    layout = Layout.of(shape)
    for step, level in chain:
        layout = layout.then(step, level)
    return layout


def by_level(items, ranks):
    items = iter(items)
    return tuple(tuple(next(items) for _ in range(rank)) for rank in ranks)


def elements(coordinates, bounds, source_shape, shape):
    """What `locate` says, in the terms of a `Model`."""
    flat = sum(at * math.prod(source_shape[axis + 1 :]) for axis, at in enumerate(coordinates))
    found = np.broadcast_to(flat, shape)
    for index, size, is_padding in reversed(bounds):
        found = np.where(
            (index < 0) | (index >= size), PADDING if is_padding else OUT_OF_BOUNDS, found
        )
    return found


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(5))
def test_known_sizes(seed):
    for shape, chain, model in cases(seed, 200):
        layout, extents = replay(shape, chain), model.elements.shape
        assert layout.levels == model.levels, (shape, chain)
        coordinates, bounds = layout.locate(by_level(np.indices(extents, sparse=True), model.ranks))
        bounds = [(bound.index, bound.size, bound.padding) for bound in bounds]
        found = elements(coordinates, bounds, shape, extents)
        np.testing.assert_array_equal(found, model.elements, str((shape, chain)))


@pytest.mark.parametrize("seed", range(5, 10))
def test_symbolic_sizes(seed):
    for shape, chain, model in cases(seed, 60):
        extents = model.elements.shape
        known = {f"n{axis}": size for axis, size in enumerate(shape)}
        indices = {f"i{axis}": at for axis, at in enumerate(np.indices(extents, sparse=True))}

        def value(size, values=known | indices):
            return symbolic.evaluate(size, lambda variable: values[variable.name])

        layout = replay([symbolic.variable(name) for name in known], chain)
        assert tuple(tuple(map(value, level)) for level in layout.levels) == model.levels, chain
        coordinates, bounds = layout.locate(by_level(map(symbolic.variable, indices), model.ranks))
        bounds = [(value(bound.index), value(bound.size), bound.padding) for bound in bounds]
        found = elements(list(map(value, coordinates)), bounds, shape, extents)
        np.testing.assert_array_equal(found, model.elements, str((shape, chain)))


@pytest.mark.parametrize(
    ("size", "step", "expected"),
    [
        (5, geometry.Tile((2,), (WHOLE,), (1,)), [[0, 1], [2, 3], [4, OUT_OF_BOUNDS]]),
        (5, geometry.Tile((2,), (WHOLE,), (1,), floor_mode=True), [[0, 1], [2, 3]]),
        (7, geometry.Tile((2,), (2,), (3,)), [[0, 3], [2, 5], [4, OUT_OF_BOUNDS]]),
        (3, geometry.Pad((1,), (2,)), [PADDING, 0, 1, 2, PADDING, PADDING]),
    ],
)
def test_the_model_itself(size, step, expected):
    assert Model.of((size,)).then(step).elements.tolist() == expected


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (geometry.Tile((2,), (WHOLE,), (1,)), "has 1 entries"),
        (geometry.Tile((2, 0), (WHOLE, WHOLE), (1, 1)), "must be positive"),
        (geometry.Squeeze((0,)), "its size is 4, not 1"),
        (geometry.Expand((8, WHOLE)), "its size is 4, not 1"),
        (geometry.Permute((0, 0)), "twice"),
        (geometry.Pad((0, -1), (0, 0)), "must not be negative"),
        (geometry.Slice(0, None, None, 0), "must not be zero"),
        (geometry.Flatten(1, 3), "cannot flatten"),
    ],
)
def test_a_step_that_cannot_fit_is_refused(step, message):
    with pytest.raises(Error, match=message):
        Layout.of((4, 3)).then(step)


def test_what_only_a_launch_can_decide_is_a_requirement():
    size = symbolic.variable("n")
    needs = Layout.of((size,)).requirements(geometry.Squeeze((0,)))
    assert {(need.lhs, need.rhs) for need in needs} == {(1, size), (size, 1)}
