"""Symbolic tensors: their operations, `eval` and `subs`."""

import copy
import random

import numpy as np
import pytest

import tilewright as tw
from tilewright import Symbol, Tensor


def fixed(*shape):
    return Tensor(shape=shape)


def offsets(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (fixed(5).tile((2,)), [[0, 1], [2, 3], [4, -1]]),
        (fixed(5).tile(shape=(2,), floor_mode=True), [[0, 1], [2, 3]]),
        (fixed(7).tile((2,), strides=(2,), dilation=(3,)), [[0, 3], [2, 5], [4, -1]]),
        (fixed(3).pad(((1, 2),)), [-1, 0, 1, 2, -1, -1]),
        (fixed(3).tile((-1,)).expand((2,)), [[0, 1, 2], [0, 1, 2]]),
        (fixed(2, 1).squeeze(-1), [0, 1]),
        (fixed(2).unsqueeze(-1), [[0], [1]]),
        (fixed(2, 3).permute((-1, 0)), offsets(2, 3).T),
        (fixed(2, 3, 4).flatten(end_dim=-1), offsets(6, 4)),
        (fixed(4)[0:10], [0, 1, 2, 3]),
        (fixed(0).tile((4,)), np.zeros((0, 4))),
        (Tensor(0), 0),
    ],
)
def test_eval(view, expected):
    np.testing.assert_array_equal(view.eval(), np.asarray(expected, np.intp), strict=True)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1],
        np.s_[-1, ::-2],
        np.s_[..., -2],
        np.s_[None, 1:, ..., None],
        np.s_[2, 3, 4],
        np.s_[-9:9, 3:0:-1, 5:2],
        np.s_[()],
    ],
)
def test_indexing_is_numpys(key):
    x = Tensor(3)
    expected = offsets(3, 4, 5)[key]
    np.testing.assert_array_equal(fixed(3, 4, 5)[key].eval(), expected, strict=True)
    np.testing.assert_array_equal(x[key].eval({x: fixed(3, 4, 5)}), expected, strict=True)


def test_subs_binds_some_symbols_and_keeps_the_others():
    x, rows, columns = Tensor(2), tw.block_size(), Symbol("columns", constexpr=True)
    view = x.tile((rows, columns))
    view.dtype = view.dtype.flatten()
    partly = view.subs({x: {"shape": (2, 4)}, columns: 2})
    assert (partly.shape[1], partly.dtype.shape, partly.source.shape) == (2, (2 * rows,), (2, 4))
    assert tw.eval(partly, {rows: 2}).tolist() == [[[0, 1, 4, 5], [2, 3, 6, 7]]]


def test_levels_are_arranged_in_any_order_and_leave_their_operand_alone():
    tiles = fixed(4, 6).tile((2, 3)).tile((1, -1))
    middle, bottom = tiles.dtype.squeeze(0), tiles.dtype.dtype.permute((1, 0))
    view = copy.deepcopy(tiles.squeeze(1))
    view.dtype = middle
    middle.dtype = bottom
    expected = offsets(2, 2, 2, 3).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(view.eval(), expected, strict=True)
    assert tiles.eval().shape == (2, 1, 1, 2, 2, 3)


def test_symbols_compare_only_where_their_bounds_decide():
    block = tw.block_size(32, 64)
    assert (block >= 32, block < 65, block > 64, block + 1 <= block) == (True, True, False, False)
    with pytest.raises(tw.Error, match="not known yet"):
        max(block, 48)


def test_the_bottom_level_is_the_element_type():
    assert Tensor(1, dtype="fp16").tile((4,)).dtype.dtype == tw.float16
    assert Tensor(1, dtype=np.int8).tile((4,)).ravel().dtype == tw.int8


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Tensor(), "needs `ndim` or `shape`"),
        (lambda: Tensor(-1), "from 0 to 16 axes"),
        (lambda: Tensor(10**9), "from 0 to 16 axes"),
        (lambda: Tensor(2, shape=(1,)), "does not have rank 2"),
        (lambda: Tensor(shape=(-2,)), "negative size"),
        (lambda: Tensor(1, constexpr=True), "only a tensor of rank 0"),
        (lambda: Tensor(0, value=1), "only a constexpr tensor"),
        (lambda: Tensor(1, dtype="complex64"), "unsupported dtype"),
        (lambda: Tensor(1, other="zero"), "must be a number"),
        (lambda: Tensor(1, shape_options={"constant": True}), "invalid shape_options"),
        (lambda: Tensor(2).tile((4,)), "has 1 entries, but the view has 2 axes"),
        (lambda: Tensor(1).tile(4), "must be a tuple"),
        (lambda: Tensor(1).tile((0,)), "size must be positive"),
        (lambda: Tensor(1).tile((2.5,)), "expected an integer or a Symbol"),
        (lambda: Tensor(1).tile((2,), strides=(0,)), "stride must be positive"),
        (lambda: fixed(4).squeeze(0), "its size is 4, not 1"),
        (lambda: fixed(4).expand((8,)), "its size is 4, not 1"),
        (lambda: fixed(4).unsqueeze(2), "out of range"),
        (lambda: fixed(4, 4).permute((0, 0)), "one axis twice"),
        (lambda: fixed(4, 4).flatten(2, 1), "cannot flatten"),
        (lambda: fixed(4).pad(((-1, 0),)), "must not be negative"),
        (lambda: fixed(4)[4], "out of range"),
        (lambda: fixed(4)[0, 0], "too many indices"),
        (lambda: fixed(4)[::0], "must not be zero"),
        (lambda: (x := Tensor(1))[-5].eval({x: fixed(3)}), "its size is 0"),
        (lambda: (x := Tensor(1)).squeeze(0).eval({x: fixed(3)}), "its size is 3"),
        (lambda: (x := Tensor(1)).subs({x: fixed(3, 3)}), "cannot take the shape"),
        (lambda: Tensor(1).tile((2,)).eval(), "depends on"),
        (lambda: fixed(4).tile((2,)).dtype.eval(), "inner level"),
        (lambda: fixed(2**20, 2**20).eval(), "too large"),
        (lambda: setattr(fixed(4).tile((2,)), "dtype", fixed(2)), "a view of itself"),
    ],
)
def test_an_invalid_view_is_refused_at_its_line(mistake, message):
    with pytest.raises(tw.Error, match=message) as caught:
        mistake()
    assert (caught.value.spans[0].file, caught.value.spans[0].line) == (
        __file__,
        mistake.__code__.co_firstlineno,
    )


@pytest.fixture(scope="module")
def ninetoothed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # Importing it makes a folder in the home.
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        return pytest.importorskip("ninetoothed")


def random_operation(chance, shape, *, is_outermost, depth):
    """A valid operation on a level of `shape`, outside the cases that NineToothed gets wrong."""
    rank, pick = len(shape), chance.randint
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    sizes = tuple(chance.choice([-1, pick(1, size)]) for size in shape)
    gaps = tuple(pick(1, 2) if 0 < 2 * t <= n else 1 for t, n in zip(sizes, shape, strict=True))
    strides = tuple(chance.choice([-1, pick(1, 3)]) for _ in shape)
    start, first = pick(0, rank - 1), pick(0, shape[0] - 1)
    operations = [
        ("permute", tuple(chance.sample(range(rank), rank))),
        ("flatten", start, pick(start + 1, rank)),
        ("pad", tuple((pick(0, 1), pick(0, 1)) for _ in shape)),
        ("__getitem__", slice(first, pick(first + 1, shape[0]), pick(1, 2))),
        ("__getitem__", (..., slice(None, None, -pick(1, 2)))),
    ]
    if depth < 3:
        operations += [("tile", sizes, strides, gaps, chance.random() < 0.3)] * 3
    if rank > 1:
        operations.append(("__getitem__", first))
    if rank > 1 and ones:
        operations.append(("squeeze", chance.choice(ones)))
    if ones:
        operations.append(("expand", tuple(pick(2, 3) if n == 1 else -1 for n in shape)))
    if is_outermost and depth > 1:
        operations += [("ravel",), ("unsqueeze", pick(0, rank))]
    return chance.choice(operations)


def levels_of(view):
    return [view, *levels_of(view.dtype)] if view.dtype is not None else [view]


def applied(view, level, name, *args):
    result = getattr(levels_of(view)[level], name)(*args)
    if level:
        levels_of(view)[level - 1].dtype = result
    return view if level else result


@pytest.mark.costly
def test_random_chains_agree_with_ninetoothed(ninetoothed):
    compared = 0
    for seed in range(300):
        chance = random.Random(seed)
        shape = tuple(chance.randint(1, 6) for _ in range(chance.randint(1, 3)))
        source = Tensor(len(shape))
        theirs, ours, symbolic = ninetoothed.Tensor(shape=shape), fixed(*shape), source
        for _ in range(chance.randint(1, 5)):
            levels = levels_of(ours)
            level = chance.randrange(len(levels))
            operation = random_operation(
                chance, levels[level].shape, is_outermost=not level, depth=len(levels)
            )
            if applied(copy.deepcopy(ours), level, *operation).eval().size > 400:
                break
            theirs, ours, symbolic = (
                applied(v, level, *operation) for v in (theirs, ours, symbolic)
            )
        try:
            expected = theirs.eval()
        except TypeError:  # It cannot pad an index that is a constant 0.
            continue
        compared += 1
        for actual in (ours.eval(), symbolic.eval({source: fixed(*shape)})):
            np.testing.assert_array_equal(actual, expected, f"seed {seed}", strict=True)
    assert compared > 250


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Symbol("no name"),
        lambda: tw.block_size(5, 7),
        lambda: Symbol("n") // 0,
        lambda: Symbol("m") < Symbol("n"),
    ],
)
def test_a_mistake_with_a_symbol_shows_its_line(mistake):
    with pytest.raises(tw.Error) as caught:
        mistake()
    places = [(span.file, span.line) for span in caught.value.spans]
    assert places == [(__file__, mistake.__code__.co_firstlineno)]
