"""Where warp specialisation is asked for and does not apply, the error says why."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

TILES = {"m": 64, "n": 64, "k": 64}
SQUARE = np.zeros((64, 64), np.float16)


def assert_refused(reason, kernel, *arrays, **options):
    forced = {"warp_specialize": True, "interpret": "lowered", "warps": 4, "stages": 2}
    with pytest.raises(tw.Error) as raised:
        kernel.configure(**forced | options)(*arrays)
    assert raised.value.message == f"no warp specialisation: {reason}"
    assert "test_refusals.py" in str(raised.value)


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"warps": 2}, "it needs 4, 8, 12 or 16 warps"),
        ({"warps": 8}, "8 warps need 128 rows in a tile, not 64"),
        ({"stages": 1}, "it needs at least two stages"),
        ({"k": 8}, "the tiles of this dot are too small for the tensor cores"),
        ({"n": 8}, "this tile is no matrix with rows of 32 bytes or more"),
        ({"bulk_copies": False}, "the right operand of this dot is not loaded by TMA"),
    ],
)
def test_options(options, reason):
    assert_refused(reason, matmul, SQUARE, SQUARE, **TILES | options)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "depth", "reason"),
    [
        (tw.float32, 64, "this dot multiplies float32, and not a type of 8 or 16 bits"),
        (tw.int8, 64, "8-bit operands must be contiguous along the axis that is summed"),
        (tw.float8_e4m3fn, 256, "fp8 products are summed 128 at a time, not 256"),
    ],
)
def test_types(dtype, depth, reason):
    x = np.zeros((256, 256), dtype.numpy)
    assert_refused(reason, matmul, x, x, **TILES | {"k": depth}, repack=False)


@pytest.mark.costly
@pytest.mark.parametrize("target", ["sm_80", "sm_100"])
def test_other_targets(target):
    with pytest.raises(
        tw.Error, match=f"no warp specialisation: it is for sm_90, and not {target}"
    ):
        matmul.configure(**TILES, warp_specialize=True).compile(SQUARE, SQUARE, target=target)


def test_rings_that_outgrow_shared_memory():
    kernel = matmul.configure(m=128, n=256, k=64, warps=8, stages=5, warp_specialize=True)
    with pytest.raises(tw.Error, match=r"needs \d+ bytes of shared memory, and sm_90 has 232448"):
        kernel.compile(*[tw.spec((512, 512), tw.float16)] * 2)


def test_a_tile_of_192_off_the_rows():
    reason, x = "only the rows of its dots can have a tile of 192", np.zeros((384, 384), np.float16)
    assert_refused(reason, matmul, x, x, m=192, n=192, k=64, warps=12)


def plain_sum(builder, i, product, out):
    out.store(builder.loop(0, 4, lambda k, total: total + product(k), 0.0))


def two_loops(builder, i, product, out):
    first = builder.loop(0, 2, lambda k, total: total + product(k), 0.0)
    out.store(builder.loop(2, 4, lambda k, total: total - product(k), first * 2))


def triangular(builder, i, product, out):
    out.store(builder.loop(0, i, lambda k, total: total + product(k), 0.0))


def decaying(builder, i, product, out):
    out.store(builder.loop(0, 4, lambda k, total: total / 2 + product(k), 0.0))


def from_one(builder, i, product, out):
    out.store(builder.loop(0, 4, lambda k, total: total + product(k), 1.0))


def writes_first(builder, i, product, out):
    out.store(tl.zeros((64, 64), tl.float16))
    plain_sum(builder, i, product, out)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("body", "persistent", "needs"),
    [
        (plain_sum, False, "a persistent program with all its dots in one loop"),
        (two_loops, True, "a persistent program with all its dots in one loop"),
        (triangular, True, "a loop of the same length in every program"),
        (decaying, True, "a loop that only adds up, from zero"),
        (from_one, True, "a loop that only adds up, from zero"),
        (writes_first, True, "a program that writes only after its loop"),
    ],
)
def test_stream_k(body, persistent, needs):
    with tw.Builder() as builder:
        a, b, out = (builder.array(name, [256, 256], tw.float16).tile((64, 64)) for name in "abc")
        with builder.grid(4, 4) as (i, j):
            body(builder, i, lambda k: tl.dot(a[i, k], b[k, j]), out[i, j])
    arrays, options = np.zeros((3, 256, 256), np.float16), {"persistent": persistent}
    assert_refused(f"stream-K needs {needs}", builder.kernel, *arrays, **options, stream_k=True)


def built(body):
    """One program, on tiles that hold the whole of `a`, `b` and `out`."""
    with tw.Builder() as builder:
        body(
            builder, *(builder.array(name, SQUARE.shape, tw.float16) for name in ("a", "b", "out"))
        )
    return builder.kernel


def no_dot(_, a, b, out):
    out.store(a.load() + b.load())


def two_widths(_, a, b, out):
    narrow = a.load().to(tl.float8_e4m3fn)
    out.store(tl.dot(a.load(), b.load()) + tl.dot(narrow, narrow))


def reads_what_it_wrote(_, a, b, out):
    out.store(tl.dot(a.load(), b.load()))
    a.store(tl.trans(out.load()))


def uses_an_atomic(_, a, b, out):
    b.store(tl.atomic_add(out, tl.dot(x := a.load(), x)))


def scans(_, a, b, out):
    out.store(tl.cumsum(tl.dot(a.load(), b.load()), 1))


def sums_the_rows(_, a, b, out):
    product = tl.dot(a.load(), b.load())
    out.store(product - tl.sum(product, 0)[None, :])


def adds_the_transpose(_, a, b, out):
    product = tl.dot(a.load(), b.load())
    out.store(product + tl.trans(product))


def multiplies_by_a_product(_, a, b, out):
    out.store(tl.dot(a.load(), tl.dot(a.load(), b.load()).to(tl.float16)))


def reshapes_in_registers(_, a, b, out):
    out.store(tl.dot(a.load(), b.load()) + tl.reshape(tl.reshape(a.load(), (4096,)) * 2, (64, 64)))


def updates_in_a_loop(builder, a, b, out):
    builder.loop(0, 3, lambda _: out.store(out.load() + tl.dot(a.load(), b.load())))


def has_a_batch(_, a, b, out):
    x, y = (tl.broadcast_to(t.load()[None, :, :], (2, 64, 64)) for t in (a, b))
    out.store(tl.sum(tl.dot(x, y), 0))


def has_three_axes(_, a, b, out):
    out.store(tl.max(tl.dot(a.load(), b.load())[:, :, None] * tl.arange(0, 2)[None, None, :], 2))


def multiplies_in_a_while_loop(builder, a, b, out):
    def step(state):
        return state[0] + 1, tl.dot(a.load(), b.load(), state[1])

    start = 0, tl.zeros((64, 64), tl.float32)
    out.store(builder.while_loop(lambda state: state[0] < 3, step, start)[1])


def counts_in_a_while_loop(builder, a, b, out):
    def step(count):
        tl.atomic_add(out[0, 0], 1)
        return count + 1

    builder.while_loop(lambda count: count < 3, step, 0)
    a.store(tl.dot(b.load(), b.load()))


def carries_rows_and_columns(builder, a, b, out):
    steps = builder.loop(0, a[0, 0].load().to(tl.int32), lambda _, x: x * 2, tl.arange(0, 64))
    out.store(tl.dot(a.load(), b.load()) * steps[:, None] * steps[None, :])


def steers_by_a_matrix(builder, a, b, out):
    steps = tl.max(tl.max(a.load(), 1), 0).to(tl.int32)
    out.store(
        builder.loop(0, steps, lambda i, x: x + tl.dot(a.load(), b.tile((64, 64))[i, 0]), 0.0)
    )


@pytest.mark.costly
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (no_dot, "the kernel has no dot"),
        (two_widths, "its dots multiply types of different widths"),
        (reads_what_it_wrote, "the order of its accesses to one array matters"),
        (uses_an_atomic, "the result of this atomic is used"),
        (scans, "this scan moves elements between threads"),
        (sums_the_rows, "this sum combines the rows of a dot's result"),
        (adds_the_transpose, "this addition has a dot's rows as its columns"),
        (multiplies_by_a_product, "this dot combines the rows of a dot's result"),
        (reshapes_in_registers, "this reshape moves elements between threads"),
        (updates_in_a_loop, "the order of its accesses to one array matters"),
        (has_a_batch, "a tile of this dot has a batch axis"),
        (has_three_axes, "this broadcast has a tile of more than two axes"),
        (multiplies_in_a_while_loop, "a `while` loop carries, copies or multiplies tiles"),
        (counts_in_a_while_loop, "every group of warps would repeat what this `while` loop writes"),
        (carries_rows_and_columns, "a tile serves both along the rows of a dot and across them"),
        (steers_by_a_matrix, "what it loads depends on a matrix, which the producer does not have"),
    ],
)
def test_bodies(body, reason):
    assert_refused(reason, built(body), *np.zeros((3, 64, 64), np.float16))
