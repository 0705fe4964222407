"""What is refused, each time at the caller's line."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein, jagged

VALUES, OFFSETS = np.ones((5, 2), np.float32), np.array([0, 2, 5])
X, OTHER = tw.Jagged(VALUES, OFFSETS), tw.Jagged(VALUES, np.array([0, 3, 5]))
DENSE = np.ones((2, 3, 2), np.float32)


def copy(x, out):
    out = x


def arranged(tile, jagged_dim=1):
    tensors = tw.Tensor(3, jagged_dim=jagged_dim), tw.Tensor(3)
    return tw.make(lambda x, out: (x.tile(tile), out.tile(tile)), copy, tensors)


def built(**options):
    with tw.Builder() as b:
        x = b.jagged("x", ["b", "n", 2], tw.float32, **options)
        b.array("y", ["b"], tw.float32)
        with b.grid(x.batch) as (row,):
            x[row] = 0
    return b.kernel


@tw.kernel("b n d -> b n d")
def over_the_batch(x):
    return x - tl.sum(x, axis=0)


def changed_after_it_was_made():
    x = tw.Jagged(VALUES, OFFSETS.copy())
    x.offsets[1] = 7
    jagged.sum(x)


CASES = {
    "must be int32 or int64, not float64": lambda: tw.Jagged(VALUES, OFFSETS * 1.0),
    "must be int32 or int64, not uint8": lambda: tw.Jagged(VALUES, OFFSETS.astype("u1")),
    r"one axis, not one of shape \(1, 3\)": lambda: tw.Jagged(VALUES, OFFSETS[None]),
    "one axis, not list": lambda: tw.Jagged(VALUES, [0, 2, 5]),
    "the offsets are empty": lambda: tw.Jagged(VALUES, OFFSETS[:0]),
    "fall from 4 to 2 at row 1": lambda: tw.Jagged(VALUES, np.array([0, 4, 2, 5])),
    "offset 2 is 6, but must lie between 0 and 5": lambda: tw.Jagged(VALUES, np.array([0, 2, 6])),
    "offset 0 is -1": lambda: tw.Jagged(VALUES, np.array([-1, 2])),
    "offset 1 is 7": changed_after_it_was_made,
    "row 0 has length 3, but has room for 0 to 2": lambda: tw.Jagged(
        VALUES, OFFSETS, np.array([3, 1])
    ),
    "1 lengths, but 3 offsets": lambda: tw.Jagged(VALUES, OFFSETS, OFFSETS[:1]),
    "needs offsets": lambda: tw.Jagged(VALUES),
    "an array with an axis, not float": lambda: tw.Jagged(1.0, OFFSETS),
    "from 1 to 2, not 3": lambda: tw.Jagged(VALUES, OFFSETS, dim=3),
    "must be 5 long, not 4": lambda: X.with_values(VALUES[1:]),
    "must be jagged, not ndarray": lambda: jagged.softmax(VALUES),
    "takes floats": lambda: jagged.softmax(X.with_values(VALUES > 0)),
    "'max_length' must be an integer": lambda: jagged.to_padded(X, -1),
    "one length for each jagged axis": lambda: jagged.to_padded(X, (2, 2)),
    "'padding_value' must be a number": lambda: jagged.to_padded(X, 2, "0"),
    "'a' must be an array or a number, not str": lambda: jagged.add("1", X),
    "'b' must be an array or a number, not list": lambda: X * [1, 2],
    "'b' must be an array, not NoneType": lambda: X @ None,
    "step cannot be zero": lambda: X[:, :, ::0],
    "index 9 is out of bounds": lambda: X[0, 9],
    "has 1 rows, but the offsets have 2": lambda: jagged.from_padded(DENSE[:1], OFFSETS),
    "must lie between 0 and 4": lambda: jagged.from_padded(DENSE, OFFSETS, 4),
    "must lie between 0 and 3": lambda: jagged.inverse_offsets(OFFSETS, 3),
    "must be as long as those of the other": lambda: X + OTHER,
    "must keep their places": lambda: X + DENSE[None],
    "cannot multiply the shapes": lambda: X @ np.ones(2),
    "a row number is out of range": lambda: X[np.array([2])],
    "row -3 is out of range": lambda: X[-3],
    "cannot have a step": lambda: X[::2],
    "nested jagged axes": lambda: jagged.sum(tw.Jagged(X, np.array([0, 2]))),
    "batch of a jagged array cannot be in brackets": lambda: ein.sum("[b n] d", X),
    "cannot reduce axis b": lambda: over_the_batch(X),
    "jagged axis of .* must be one named axis": lambda: ein.id("b (n 2) d -> b n 2 d", X),
    "no one size to solve for": lambda: ein.matches("b n d", X),
    "by itself": lambda: ein.id("b n d -> (b n) d", X),
    "is jagged, so it has no one size": lambda: ein.id("b n d -> b n d", X, n=3),
    "batch of the jagged arrays first": lambda: ein.id("b n d -> n b d", X),
    "only one jagged axis": lambda: ein.dot("b n [d], b m [d] -> b n m", X, OTHER),
    "so it must be jagged": lambda: ein.id("b n d -> b n d", X, out=DENSE),
    "must share their batch axis": lambda: ein.add("a n d, b n d -> a b n d", X, X),
    "must see one row": lambda: arranged((2, 2, 2))(X, DENSE),
    "has a jagged_dim, so it must be jagged": lambda: arranged((1, 2, 2))(DENSE, DENSE),
    "must be axis 2, not 1": lambda: arranged((1, 2, 2), 2)(X, DENSE),
    "'x' cannot be jagged": lambda: arranged((1, 2, 2), None)(X, DENSE),
    "is its batch": lambda: tw.Tensor(2, jagged_dim=0),
    "'x' must be jagged": lambda: built()(VALUES, VALUES[:2, 0]),
    "'x' must have lengths": lambda: built(lengths=tw.int64)(X, VALUES[:2, 0]),
    "'x.offsets' must have dtype int32": lambda: built(offsets=tw.int32)(X, VALUES[:2, 0]),
    "an entry for each of the b rows": lambda: built()(
        X.with_values(VALUES * 0), np.ones(3, np.float32)
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_it_is_refused(message):
    with pytest.raises(tw.Error, match=message) as caught:
        CASES[message]()
    assert __file__ in str(caught.value)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("wrap", [lambda function: function, tw.fuse], ids=["eager", "fused"])
def test_integers_must_hold_the_padding_value(dtype, wrap):
    x, limits = tw.Jagged(np.ones(1, dtype), np.array([0, 1])), np.iinfo(dtype)
    pad = wrap(lambda x, value: jagged.to_padded(x, 2, value))
    for value in (limits.min, limits.max, 7.0, True):
        assert pad(x, value).tolist() == [[1, value]]
    for value in (limits.min - 1, limits.max + 1, 1.5, np.nan, -np.inf):
        with pytest.raises(tw.Error, match=r"cannot hold .* 'padding_value'"):
            pad(x, value)
