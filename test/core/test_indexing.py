"""Index maps against NumPy's views, at plain sizes and at named ones."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tilewright.core import geometry, guards, symbolic
from tilewright.core.errors import Error
from tilewright.core.guards import Example, named
from tilewright.core.indexing import IndexMap, Strided

N = named("n")


def numbered(shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def picked(index_map, source, n=None):
    """What the map gives of `source`, with `n` for its named size."""

    def at_n(sizes):
        return tuple(symbolic.substitute(size, {"n": n}) for size in sizes)

    plain = IndexMap(*map(at_n, (index_map.shape, index_map.source, index_map.coordinates)))
    at = plain(np.indices(plain.shape))
    return np.broadcast_to(source.reshape(plain.source)[at], plain.shape)


def view(shape, *steps):
    layout = geometry.Layout.of(shape)
    for step in steps:
        layout = layout.then(step)
    return IndexMap.of(layout.with_levels((tuple(map(guards.extent, layout.levels[0])),)))


def random_step(rng, shape):
    """A map of `shape`, and the same in NumPy."""
    rank, axis = len(shape), int(rng.integers(len(shape)))
    match rng.integers(5):
        case 0:
            order = tuple(rng.permutation(rank).tolist())
            return view(shape, geometry.Permute(order)), lambda x: x.transpose(order)
        case 1:
            cut = [(1, None, 1), (None, -1, 1), (None, None, 2), (None, None, -1)][rng.integers(4)]
            key = (*[slice(None)] * axis, slice(*cut))
            return view(shape, geometry.Slice(axis, *cut)), lambda x: x[key]
        case 2:
            sides = symbolic.product(shape[axis:]), symbolic.product(shape[:axis])
            reshape = IndexMap.restriding(sides, symbolic.product(shape))
            return reshape, lambda x: x.reshape(
                np.prod(x.shape[axis:]), np.prod(x.shape[:axis], dtype=int)
            )
        case 3:
            stretch = IndexMap.following((3, *shape), shape, range(1, rank + 1))
            return stretch, lambda x: np.broadcast_to(x, (3, *x.shape))
    if not guards.at_most(2, shape[axis]):
        return random_step(rng, shape)
    sizes, ones = tuple(2 if a == axis else 1 for a in range(rank)), (1,) * rank
    unit_axes = tuple(rank + a for a in range(rank) if a != axis)
    steps = geometry.Tile(sizes, ones, ones, True), geometry.Ravel(), geometry.Squeeze(unit_axes)
    return view(shape, *steps), lambda x: sliding_window_view(x, 2, axis)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("size", [9, N])
def test_composed_maps_pick_what_numpy_does(seed, size):
    rng, example = np.random.default_rng(seed), Example({"n": 9}, [N])
    shape = [(size, 4), (3, size, 5), (size, size)][seed % 3]
    composed, functions = IndexMap.following(shape, shape, range(len(shape))), []
    with example.deciding():
        for _ in range(3):
            step, function = random_step(rng, composed.shape)
            assert step.is_inside()
            composed = step.then(composed)
            functions.append(function)
    lengths = [9] if size == 9 else [n for n in (2, 3, 9, 10, 16) if example.match([n])]
    assert lengths[-1] == (9 if size == 9 else 16)
    for n in lengths:
        expected = source = numbered(guards.values_at(shape, {"n": n}))
        for function in functions:
            expected = function(expected)
        np.testing.assert_array_equal(picked(composed, source, n), expected)


@pytest.mark.parametrize("seed", range(30))
def test_a_restride_is_as_strided(seed):
    rng, source = np.random.default_rng(seed), numbered(24)
    shape = tuple(rng.permutation([2, 3, 4]).tolist())
    strides = tuple(rng.integers(-1, 4, 3).tolist())
    offset = sum(n - 1 for n, stride in zip(shape, strides, strict=True) if stride < 0)
    if seed % 2:
        order = rng.permutation(3)
        permuted = source.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        strides, offset = tuple(step // source.itemsize for step in permuted.strides), 0
    index_map = IndexMap.restriding(shape, 24, Strided(strides, offset))
    expected = as_strided(source[offset:], shape, [step * source.itemsize for step in strides])
    np.testing.assert_array_equal(picked(index_map, source), expected)
    assert index_map.strided == (strides, offset)
    assert index_map.keeps_order == np.array_equal(expected.ravel(), source)
    assert (index_map.order is not None) == (seed % 2 == 1)
    if index_map.order is not None:
        np.testing.assert_array_equal(expected.transpose(index_map.order).ravel(), source)


def test_padding_and_a_last_partial_tile_leave_the_source():
    tiles = geometry.Tile((4,), (4,), (1,)), geometry.Ravel()
    with Example({"n": 3}).deciding():
        assert view((4 * N,), *tiles).is_inside()
        assert not view((4 * N + 1,), *tiles).is_inside()
        assert not view((N,), geometry.Pad((1,), (0,))).is_inside()


@pytest.mark.parametrize("seed", range(20))
def test_a_guarded_division_is_pythons_wherever_its_guards_hold(seed):
    rng, m = np.random.default_rng(seed), named("m")
    terms = [1, N, m, N * m, N * N]
    lhs = sum(term * int(k) for term, k in zip(terms, rng.integers(-3, 4, 5), strict=True))
    rhs = [N, N + 1, 2 * N * m, N + m][seed % 4]
    assert symbolic.exact_quotient(lhs * rhs, rhs) == lhs == guards.parse(str(lhs))
    example = Example({"n": 7, "m": 5}, [N, m])
    with example.deciding():
        parts = guards.divide(lhs, rhs)
    found = [values for call in np.ndindex(12, 12) if (values := example.match(call))]
    assert example.values in found
    for values in found:
        assert guards.values_at(parts, values) == divmod(*guards.values_at((lhs, rhs), values))


@pytest.mark.parametrize("text", ["", "n +", "n / 2", "1.5", "f(n, 2)", "n.x"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(Error, match="is not a size"):
        guards.parse(text)
