"""The rules of docs/out-of-bounds.md, one by one. `tl.fill` shows what is out of bounds."""

import operator

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

_ = -99
"""Stands for an element that is out of bounds."""

ROW = [1, 2, 3]
MATRIX = [[1, 2, 3], [4, 5, 6]]


def tile(view, *shape, at=0):
    return view.tile(shape)[(at, *[0] * (len(shape) - 1))].load()


def running_total(b, x, iterations):
    return b.loop(0, iterations, lambda i, total: total + tile(x, 2, at=i), 10)


CASES = {
    "a load": (ROW, lambda b, x: tile(x, 4), [1, 2, 3, _]),
    "a tile out of range": (ROW, lambda b, x: tile(x, 2, at=2), [_, _]),
    "padding is data": (ROW, lambda b, x: tile(x.pad([(1, 1)]), 6), [0, 1, 2, 3, 0, _]),
    "a masked element is data": (
        ROW,
        lambda b, x: x.tile([4])[0].load(tl.arange(0, 4) != 1, 7),
        [1, 7, 3, _],
    ),
    "an index that is out of range": (ROW, lambda b, x: x[tile(x, 4)].load(), [2, 3, _, _]),
    "unless a mask guards it": (
        ROW,
        lambda b, x: x[tl.arange(-1, 4)].load(tl.arange(-1, 4) >= 0, 7),
        [7, 1, 2, 3, _],
    ),
    "where unites": (ROW, lambda b, x: tl.where(tl.arange(0, 4) < 1, tile(x, 4), 0), [1, 0, 0, _]),
    "no error out of bounds": (ROW, lambda b, x: 6 // tile(x, 4), [6, 3, 2, _]),
    "a transpose": (MATRIX, lambda b, x: tile(x, 3, 2).T, [[1, 4, _], [2, 5, _]]),
    "a reshape": (MATRIX, lambda b, x: tl.reshape(tile(x, 2, 4), [8]), [1, 2, 3, _, 4, 5, 6, _]),
    "a gather": (
        ROW,
        lambda b, x: tl.gather(tile(x, 4), 3 - tl.arange(0, 5), 0),
        [_, 3, 2, 1, _],
    ),
    "a reduction applies": (ROW, lambda b, x: tl.max(-tile(x, 4), 0), -1),
    "and passes on": (MATRIX, lambda b, x: tl.sum(tile(x, 3, 4) + 1, 1), [9, 18, _]),
    "a whole tile passes on": (ROW, lambda b, x: tl.sum(tile(x, 2) + x[5].load(), 0), _),
    "an index involves the axes that it has": (
        ROW,
        lambda b, x: tl.sum(x[tl.full([2, 4], 3, tl.int32) + 1].load() + 1, 1),
        [0, 0],
    ),
    "even if they cancel": (
        ROW,
        lambda b, x: tl.sum(x[tl.arange(0, 4).to(tl.int64) * 0 + 7].load() + 1, 0),
        0,
    ),
    "but not those of a broadcast": (
        ROW,
        lambda b, x: tl.sum(x[tl.broadcast_to(tl.arange(2, 4)[:, None], [2, 4])].load(), 1),
        [12, _],
    ),
    "a flattened axis involves all that it holds": (
        MATRIX,
        lambda b, x: tl.sum(tile(x.tile([4, 3]).ravel().flatten(), 3, at=2) + 1, 0),
        0,
    ),
    "a gather involves every axis": (
        MATRIX,
        lambda b, x: tl.max(tl.gather(tile(x, 2, 4), tl.full([2, 2], 3, tl.int32), 1) > -1, 1),
        [0, 0],
    ),
    "an index that is out of bounds picks nothing": (
        ROW,
        lambda b, x: b.loop(
            0, 2, lambda i, _: tl.gather(tile(x, 5), tl.arange(3, 5) + 0 * x[5 * i].load(), 0), 0
        ),
        [0, 0],
    ),
    "a scan": (ROW, lambda b, x: tl.cumsum(tile(x, 4) + 1, 0, reverse=True), [9, 7, 4, _]),
    "a dot": (
        MATRIX,
        lambda b, x: tl.dot(tile(x, 3, 4) + 1, tl.full([4, 1], 2, tl.int32)),
        [[18], [36], [_]],
    ),
    "a custom combiner skips": (ROW, lambda b, x: tl.reduce(tile(x, 5), 0, operator.mul), 6),
    "and may have nothing": (ROW, lambda b, x: tl.reduce(tile(x, 4, at=1), 0, operator.mul), _),
    "fill gives data": (ROW, lambda b, x: tl.sum(tl.fill(tile(x, 4), 10), 0), 16),
    "a scalar index": (MATRIX, lambda b, x: tile(x[x[7, 0].load()], 2), [_, _]),
    "a scalar condition": (ROW, lambda b, x: b.branch(x[7].load() == 0, lambda: 1, lambda: 2), 1),
    "a branch": (
        ROW,
        lambda b, x: b.branch(x[0].load() > 0, lambda: tile(x, 2, at=1), lambda: tile(x, 2)),
        [3, _],
    ),
    "a loop keeps old values": (ROW, lambda b, x: running_total(b, x, 3), [14, 12]),
    "out of bounds in every iteration": ([5], lambda b, x: running_total(b, x, 2), [15, _]),
    "nested loops": (
        ROW,
        lambda b, x: b.loop(
            0,
            2,
            lambda i, a: b.loop(0, 2, lambda j, c: c + tile(x, 2, at=j), a) + tile(x, 2, at=1),
            0,
        ),
        [14, _],
    ),
    "a loop with no iterations": ([5], lambda b, x: running_total(b, x, x.shape[0] - 1), [10, 10]),
}


@pytest.mark.costly
@pytest.mark.parametrize(("data", "compute", "expected"), CASES.values(), ids=CASES)
def test_rule(backend, data, compute, expected):
    x, out = np.array(data, np.int32), np.zeros(np.shape(expected), np.int32)
    with tw.Builder() as b:
        source, target = b.array("x", [None] * x.ndim, tw.int32), b.array("y", out.shape, tw.int32)
        with b.grid(1):
            target.store(tl.fill(compute(b, source), _))
    backend.run(b.kernel, x, out)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda out, value: out.store(value), [2, 3, 4, 1]),
        (lambda out, value: out[3 - tl.arange(0, 4)].store(value), [-1, 4, 3, 2]),
        (tl.atomic_add, [1, 2, 3, -1]),
    ],
    ids=["a store writes the view's elements", "an indexed store skips", "an atomic skips"],
)
def test_write(backend, write, expected):
    with tw.Builder() as b:
        x, target = b.array("x", [None], tw.int32), b.array("y", [4], tw.int32)
        with b.grid(1):
            write(target, tile(x, 4) + 1)
    backend.run(b.kernel, np.int32(ROW), out := np.full(4, -1, np.int32))
    assert out.tolist() == expected


def test_an_assertion_holds_in_out_of_bounds_and_fails_at_its_line():
    with tw.Builder() as b:
        x = b.array("x", [None], tw.int32)
        with b.grid(2) as (i,):
            b.require(tile(x, 2, at=i) > 0, "x must be positive")
    b.kernel(np.int32([1, 2, 3]))
    with pytest.raises(tw.Error, match=r"x must be positive \(in program \[1\]\)\n.*b.require"):
        b.kernel(np.int32([1, 2, 0]))


def test_print_hides_out_of_bounds(capsys):
    with tw.Builder() as b:
        x = b.array("x", [None], tw.uint8)
        with b.grid(1):
            tl.device_print("x", tile(x, 3))
    b.kernel(np.uint8([200, 1]))
    assert capsys.readouterr().out == "x [200 1 --]\n"


@pytest.mark.costly
@pytest.mark.parametrize("step", [1, -1, 2])
def test_large_tiles_with_and_without_out_of_bounds(backend, rng, step):
    with tw.Builder() as b:
        x, out = b.array("x", ["m", "n"], tw.int32), b.array("y", ["n", "m"], tw.int32)
        x, out = x.tile([64, 32]), out.permute([1, 0]).tile([64, 32])
        with b.grid(*x.shape) as at:
            out[at].store(x[at].load() + 1)
    x = rng.integers(0, 1000, (140, 150), np.int32)[::step, ::step]
    backend.run(b.kernel, x, out := np.zeros(x.shape[::-1], np.int32))
    np.testing.assert_array_equal(out, x.T + 1)


def test_programs_do_not_share_a_reduction_that_passes_out_of_bounds_on(backend, rng):
    with tw.Builder() as b:
        x, out = b.array("x", [None, "n"], tw.int32), b.array("y", [], tw.int32)
        with b.grid(1):
            out.store(tl.max(tl.sum(tile(x, 4, -1), 1), 0))
    x = rng.integers(-9, 0, (3, 20), np.int32)
    backend.run(b.kernel.configure(n=4), x, out := np.zeros((), np.int32))
    assert out == x.sum(1).max()
    with pytest.raises(tw.Error, match="no reduction that programs could share"):
        backend.run(b.kernel.configure(n=4, splits=2), x, out)


@pytest.mark.costly
@pytest.mark.parametrize(("length", "tile"), [(0, 1), (0, 4), (9, 4)])
def test_a_streamed_loop_with_nothing_to_add_passes_out_of_bounds_on(backend, length, tile):
    """The axis is empty, or a `where` masks all its tiles."""
    with tw.Builder() as b:
        x, out = b.array("x", [None, "n"], tw.int32), b.array("out", [None], tw.int32)
        first = b.scalar("first", int)
        with b.grid(*out.shape) as (i,):
            kept = tl.where(tl.index("n") >= first, x.tile((4, -1))[i, 0], 0)
            out[i] = tl.sum(tl.sum(kept, 1) + 1, 0)
    out = np.zeros(2, np.int32)
    backend.run(b.kernel.configure(n=tile), np.ones((5, length), np.int32), out, 20)
    assert out.tolist() == [4, 1]


def test_an_empty_row_passes_out_of_bounds_on(backend):
    with tw.Builder() as b:
        x, out = b.jagged("x", ["b", "n", None], tw.int32), b.array("out", ["b"], tw.int32)
        with b.grid(x.batch) as (row,):
            out[row] = tl.sum(tl.sum(x[row].tile((-1, 4))[0, 0], 0) + 1, 0)
    x, out = tw.Jagged(np.ones((9, 3), np.int32), np.array([0, 0, 9])), np.zeros(2, np.int32)
    backend.run(b.kernel.configure(n=4), x, out)
    assert out.tolist() == [3, 30]
