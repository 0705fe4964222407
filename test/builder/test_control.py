"""Loops, branches and helpers."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import check
from tilewright.builder import UNSET, branch, for_loop, while_loop


def first_stage(kernel, *arguments):
    return next(iter(kernel.compile(*arguments).stages.values()))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (7, -3, -4), (2, 11, 3), (3, 3, 1), (0, 4, -1)])
def test_loops_count_as_range_does(backend, bounds):
    def digits(start, stop, step):
        return for_loop(start, stop, step, lambda i, total: total * 100 + i, 1)

    expected = 1
    for i in range(*bounds):
        expected = expected * 100 + i
    check(backend, [(digits, expected), (lambda *_: digits(*bounds), expected)], *bounds)


def test_a_carried_variable_takes_the_type_and_shape_of_all_its_values(backend):
    x = np.array([[1, 2, 3], [4, 5, 6]], np.float16)

    def chain(tile):
        """Each variable learns its type only from the next, one iteration later."""

        def iteration(i, state):
            return {"a": state["b"][0] + 1, "b": [state["b"][1], tile.to(tl.float64)]}

        return for_loop(0, 3, 1, iteration, {"b": [0, False], "a": 0})["a"]

    cases = [
        (lambda t: for_loop(0, 3, 1, lambda i, acc: acc + t, 0.0), x * 3),
        (
            lambda t: for_loop(0, 3, 1, lambda i, acc: acc + tl.sum(t, 0), 0),
            np.float32([15, 21, 27]),
        ),
        (lambda t: for_loop(0, 0, 1, lambda i, acc: acc + t, 2), np.full_like(x, 2)),
        (
            lambda t: for_loop(0, 4, 1, lambda i, acc: acc + 0.1, 0),
            np.float64(0.1 + 0.1 + 0.1 + 0.1),
        ),
        (lambda t: for_loop(0, 3, 1, lambda i, last: i, UNSET), np.int64(2)),
        (chain, x.astype(np.float64) + 1),
    ]
    check(backend, cases, x)


def test_while_and_branches(backend):
    with tw.Builder("collatz") as b:
        x, out = b.array("x", ["n"], tw.int32), b.array("out", ["n"], tw.int32)

        def step(state):
            value, steps = state
            return b.branch(value % 2, lambda: 3 * value + 1, lambda: value // 2), steps + 1

        with b.grid(*x.shape) as (i,):
            _, steps = b.while_loop(lambda state: state[0] > 1, step, (x[i].load(), 0))
            b.branch(steps > 0, lambda: out[i].store(steps))
    out = np.full(4, -1, np.int32)
    backend.run(b.kernel, np.array([1, 2, 6, 27], np.int32), out)
    assert out.tolist() == [-1, 1, 8, 111]


@pytest.mark.parametrize("flag", [False, True])
def test_the_sides_of_a_branch_are_promoted(backend, flag):
    x = np.array([1, 2, 3], np.int8)
    cases = [
        (lambda t, f: branch(f, lambda: t, lambda: 0.5), np.float32(x if flag else [0.5] * 3)),
        (lambda t, f: tl.zeros(branch(f, lambda: (2, "same"), lambda: (2, "same"))[0]), [0, 0]),
        (lambda t, f: while_loop(lambda n: f & (n < 5), lambda n: n + 2, 0), 6 if flag else 0),
    ]
    check(backend, cases, x, flag)


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_carried_variable_skips_out_of_bounds(backend, unrolled):
    with tw.Builder() as b:
        x = b.array("x", [3, 7], tw.float32).tile((4, 3))[0]
        out = b.array("out", [], tw.float32)

        total = b.loop(0, 3, lambda i, total: total + (x[i] - 10) ** 2, 1.0, unroll=unrolled)
        out.store(tl.sum(total))
    x, out = np.arange(21, dtype=np.float32).reshape(3, 7), np.zeros((), np.float32)
    backend.run(b.kernel, x, out)
    assert out == ((x - 10) ** 2).sum() + 9  # The fourth row is out of bounds in every iteration.


def test_a_loop_without_state(backend):
    with tw.Builder() as b:
        out = b.array("out", ["n"], tw.int32)
        b.loop(1, out.shape[0], lambda i: out[i].store(out[i - 1] * 2), step=1)
    out = np.ones(6, np.int32)
    backend.run(b.kernel, out)
    assert out.tolist() == [1, 2, 4, 8, 16, 32]


@tw.Builder.helper
def moments(tile, *, power=2):
    return {"sum": tl.sum(tile), "powers": tl.sum(tile**power), "count": tile.shape[0]}


@tw.Builder.helper
def spread_and_successor(rows, i):
    found = moments(rows[i].load())
    return found["powers"] * found["count"] - found["sum"] ** 2, rows[(i + 1) % rows.shape[0]]


def test_helpers_take_and_return_anything(backend):
    with tw.Builder("spreads") as b:
        x, out = b.array("x", ["m", "n"], tw.int32), b.array("out", ["m"], tw.int32)
        with b.grid(*out.shape) as (i,):
            spread, successor = spread_and_successor(x, i)
            out[i] = spread + moments(successor.load(), power=3)["powers"]
    x, out = np.arange(15, dtype=np.int32).reshape(3, 5) % 7, np.zeros(3, np.int32)
    backend.run(b.kernel, x, out)
    np.testing.assert_array_equal(out, np.rint(x.var(1) * 25) + np.roll((x**3).sum(1), -1))
    text = first_stage(b.kernel, x, out)
    assert text.count("call @") == 3
    assert "func.func private @spread_and_successor" in text


def test_every_op_is_located_in_the_users_file():
    with tw.Builder() as b:
        x = b.array("x", ["m", "n"], tw.float32).tile((1, 8))
        with b.grid(*x.shape) as at:
            x[at] = b.loop(0, 2, lambda i, y: y + moments(tl.sort(x[at]))["sum"], 0.0)
    text = b._tracer.module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    assert text.count("loc(unknown)") == 1  # The module itself.
    assert text.count('loc("') + text.count('callsite("') > 50
    assert "python/tilewright" not in text


def test_a_requirement_on_sizes_is_checked_before_anything_is_written(backend):
    with tw.Builder() as b:
        out, k = b.array("out", ["n"], tw.int32), b.scalar("k", int)
        with b.grid(1):
            out[0] = 1
            b.require((out.shape[0] % 2 == 0) & (k < 3), "n must be even, and k small")
    for size, k in ((3, 0), (4, 3)):
        out = np.zeros(size, np.int32)
        with pytest.raises(tw.Error, match="n must be even"):
            backend.run_once(b.kernel, out, k)
        assert not out.any()
    backend.run(b.kernel, out, 2)
    assert out.tolist() == [1, 0, 0, 0]


def test_a_requirement_on_data_ignores_out_of_bounds():
    with tw.Builder() as b:
        b.require(b.array("x", ["n"], tw.int32).tile((4,))[0] > 0, "x must be positive")
    b.kernel(np.array([1, 2, 3], np.int32))
    with pytest.raises(tw.Error, match="x must be positive"):
        b.kernel(np.array([1, 0, 3], np.int32))
