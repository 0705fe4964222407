"""Bad input gets a `tw.Error` at the user's line."""

import inspect
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import refused


def operands(b):
    x = b.array("x", [4, 8], tw.float32)
    named, other = b.array("named", ["m", "n"], tw.float16), b.array("other", ["k"], tw.int8)
    return SimpleNamespace(b=b, view=x, named=named, other=other, x=x.load(), k=b.scalar("k", int))


def escape(o):
    made = []
    o.b.loop(0, 3, lambda i: made.append(o.x + i))
    return made[0]


CASES = {
    r"cannot broadcast the shapes \[4, 8\] and \[8, 4\]": lambda o: o.x + o.x.T,
    "(?s)cannot broadcast.*if n and k are equal, give them one name": lambda o: o.named * o.other,
    r"cannot broadcast a tile of shape \[4, 8\] to \[8\]": lambda o: o.view[0].store(o.x),
    "300 is out of range for int8": lambda o: o.other + 300,
    "-1 is out of range for uint8": lambda o: tl.full([2], -1, tl.uint8),
    "no type holds both": lambda o: o.x.to(tl.int64) + o.x.to(tl.uint64),
    "`&` needs integers or bools, not float32": lambda o: o.x & 1,
    "`~` needs integers": lambda o: ~o.x,
    "division by zero": lambda o: o.other // 0,
    "negative power": lambda o: o.other**-1,
    "shift count must not be negative": lambda o: o.other << -1,
    "cannot bitcast float32 to int8": lambda o: o.x.to(tl.int8, bitcast=True),
    "unsupported dtype": lambda o: o.x.to("complex64"),
    "expected a tile or a number, not str": lambda o: o.x + "1",
    "(?s)not ndarray.*as an argument": lambda o: o.x + np.ones(8),
    "known only at run time": lambda o: bool(o.k > 0),
    "(?s)known only at run time.*loop": lambda o: range(o.named.shape[0]),
    "cannot be iterated over": lambda o: list(o.x),
    "cannot be changed in place": lambda o: o.x.__setitem__(0, 1),
    "index 4 is out of range for an axis of size 4": lambda o: o.x[4],
    "too many indices": lambda o: o.view[0, 0, 0],
    "only one `...`": lambda o: o.view[..., ...],
    "step must not be zero": lambda o: o.x[::0],
    "every size must be positive": lambda o: o.x[3:3],
    "indices must be integers, not float32": lambda o: o.view[o.x],
    "expected an integer, not 1.5": lambda o: o.view[1.5],
    "has 1 entries, but the view has 2 axes": lambda o: o.view.tile((2,)),
    "size must be positive, not 0": lambda o: o.view.tile((0, 2)),
    "shape must be a tuple": lambda o: o.view.tile(2),
    "cannot squeeze axis 0: its size is 4": lambda o: o.view.squeeze(0),
    "cannot expand axis 1": lambda o: o.view.expand((-1, 16)),
    "name one axis twice": lambda o: o.view.permute((0, 0)),
    r"one \(before, after\) pair": lambda o: o.view.pad([(1,), (1, 1)]),
    "a view of tiles": lambda o: o.view.tile((2, 2)).load(),
    "not a place in the array": lambda o: o.view.tile((2, 2)).dtype.load(),
    "only to an arrangement of that": lambda o: setattr(o.view.tile((2, 2)), "dtype", o.named),
    "only an array has strides": lambda o: o.view[0].stride(0),
    "nothing gives the size 'w' a value": lambda o: o.view.tile((tw.Symbol("w"), 2)),
    "(?s)too large.*262,144 elements": lambda o: tl.zeros((513, 257)),
    "at most 16 axes": lambda o: tl.zeros((1,) * 17),
    r"cannot reshape a tile of shape \[4, 8\] to \[5, -1\]": lambda o: tl.reshape(o.x, 5, -1),
    "axis 2 is out of range for rank 2": lambda o: tl.sum(o.x, 2),
    "an axis must be a constant integer": lambda o: tl.sum(o.x, o.k),
    r"cannot multiply a tile of shape \[4, 8\] by one of \[4, 8\]": lambda o: o.x @ o.x,
    r"(?s)one type.*`.to\(tl.float16\)`": lambda o: tl.dot(o.x, o.x.T.to(tl.float16)),
    "input_precision cannot be 'fast'": lambda o: tl.dot(o.x, o.x.T, input_precision="fast"),
    "atan2 takes 2 arguments": lambda o: tl.atan2(o.x),
    "last axis of size 2": lambda o: tl.split(o.x),
    "top 9 of 8": lambda o: tl.topk(o.x, 9),
    "gives 2 values for 1 tiles": lambda o: tl.reduce(o.x, 0, lambda a, b: (a, b)),
    "a combiner works on scalars": lambda o: tl.reduce(o.x, 0, lambda a, b: o.view.load()),
    "a seed must be an integer": lambda o: tl.rand(0.5, o.k),
    "can only load from a view": lambda o: tl.load(o.x),
    "a mask must hold bools": lambda o: tl.load(o.view, o.x),
    "cache_modifier cannot be '.wb'": lambda o: tl.load(o.view, cache_modifier=".wb"),
    "cannot combine": lambda o: tl.load(
        o.view, cache_modifier=".cg", eviction_policy="evict_first"
    ),
    "no atomic add for int8": lambda o: tl.atomic_add(o.other, 1),
    "no atomic xor for float32": lambda o: tl.atomic_xor(o.view, 1),
    "sem cannot be 'strict'": lambda o: tl.atomic_add(o.view, 1, sem="strict"),
    "approx_tanh needs": lambda o: tl.approx_tanh(o.x.to(tl.float64)),
    "neither true nor false": lambda o: o.b.branch(o.x > 0, lambda: 1, lambda: 2),
    "'a' on one path and 'b' on another": lambda o: o.b.branch(o.k, lambda: "a", lambda: "b"),
    "a tuple of 2 on one path": lambda o: o.b.loop(0, 3, lambda i, s: 1, (1, 2)),
    "`y` is float32.4, 8. on one": lambda o: o.b.loop(0, 3, lambda i, s: {"y": o.x.T}, {"y": o.x}),
    "step of a loop must not be zero": lambda o: o.b.loop(0, 3, print, step=0),
    "belongs to a loop that has ended": lambda o: escape(o) + 1,
    "must follow from shapes": lambda o: o.b.grid(tl.sum(o.other)).__enter__(),
    "already has an argument named 'x'": lambda o: o.b.scalar("x", int),
    "must be an identifier": lambda o: o.b.array('a"b', [1], tw.int8),
    "must be a name or a number": lambda o: o.b.array("a", [-1], tw.int8),
    "static assertion failed": lambda o: tl.static_assert(o.x.shape[0] == 5),
    "a condition on constants or sizes": lambda o: tl.static_assert(tl.any(o.x)),
}


@pytest.mark.parametrize("message", CASES)
def test_refused_at_the_users_line(message):
    with pytest.raises(tw.Error, match=message) as caught, tw.Builder() as b:
        CASES[message](operands(b))
    lines, first = inspect.getsourcelines(CASES[message])
    fault = caught.value.spans[0]
    assert fault.file == __file__
    assert first <= fault.line < first + len(lines)


def test_an_error_shows_the_chain_of_calls_and_none_of_our_frames():
    def inner(x):
        return x + x[1:]

    with refused("cannot broadcast", "x + x[1:]"), tw.Builder() as b:
        inner(b.array("x", [4], tw.int8))
    with pytest.raises(tw.Error) as caught, tw.Builder() as b:
        b.helper(inner)(b.array("x", [4], tw.int8))
    assert str(caught.value).count("called from here") == 1
    assert "b.helper(inner)" in str(caught.value)
    assert {frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)} <= {
        __file__
    }


def test_an_error_in_a_run_points_into_the_helper():
    @tw.Builder.helper
    def positive(x):
        tl.device_assert(x > 0, "not positive")

    with tw.Builder() as b:
        positive(b.array("x", ["n"], tw.int8))
    with refused("(?s)not positive.*called from here.*positive.b.array", "tl.device_assert"):
        b.kernel(np.zeros(3, np.int8))


def test_a_view_that_only_the_launch_can_refuse():
    with tw.Builder() as b:
        b.array("x", ["m", "n"], tw.int8).squeeze(0).store(1)
    x = np.zeros((4, 2), np.int8)
    with refused("cannot squeeze axis 0", ".squeeze(0)"):
        b.kernel(x)
    assert not x.any()


def test_tiles_outside_the_grid():
    def build():
        with tw.Builder() as b:
            x = b.array("x", [4], tw.int8)
            tile = x.load()
            with b.grid(2):
                x.store(tile)

    with refused("only inside a grid", "x.load()"):
        build()


def test_recursion_is_refused():
    @tw.Builder.helper
    def forever(x):
        return forever(x + 1)

    with refused("nest more than 64 deep", "forever(x + 1)"), tw.Builder() as b:
        forever(b.scalar("x", float))


def test_nothing_works_outside_the_block():
    b = tw.Builder()
    with refused("no kernel until", "b.kernel"):
        b.kernel()
    with b:
        x = b.array("x", [4], tw.int8)
        tile = x.load()
    with refused("only inside the `with` block", "b.scalar"):
        b.scalar("k", int)
    with refused("only inside a kernel", "tl.zeros"):
        tl.zeros([4])
    with refused("makes one kernel", "with refused"), b:
        pass
    for stale in (x, tile):
        with refused("belongs to a kernel that has ended", "stale + 1"), tw.Builder():
            stale + 1


def test_a_loop_that_would_pass_the_op_limit_is_refused_early():
    iterations = []

    def body(iteration, x):
        iterations.append(iteration)
        return x * x

    with refused("more than 50,000 ops", "b.loop"), tw.Builder() as b:
        b.loop(0, 10**6, body, b.scalar("x", float), unroll=True)
    assert len(iterations) < 100
