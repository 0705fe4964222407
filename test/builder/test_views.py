"""Arrays and views: what they read, what they write, and where they are."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


def read(backend, arrange, source, shape):
    """Every element of a view of `source`, with -1 where it is not in the array."""
    with tw.Builder() as b:
        view = arrange(b.array("x", [None] * source.ndim, source.dtype, other=-1)).ravel()
        out = b.array("out", shape, source.dtype)
        elements = [
            tl.arange(n)[(..., *[None] * (len(shape) - a - 1))] for a, n in enumerate(shape)
        ]
        for size, expected in zip(view.shape, shape, strict=True):
            b.require(size == expected, "the view has another shape")
        out.store(view[tuple(elements)])
    out = np.zeros(shape, source.dtype)
    backend.run(b.kernel, source, out)
    return out


def nested(view):
    tiles = view.tile((2, 2))
    tiles.dtype = tiles.dtype.tile((1, 2))
    tiles.dtype.dtype = tiles.dtype.dtype.squeeze(0)
    return tiles


LINE, GRID = np.arange(7, dtype=np.int32), np.arange(12, dtype=np.int32).reshape(3, 4)
PADDED = np.pad(GRID, ((0, 1), (0, 0)), constant_values=-1)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("source", "arrange", "expected"),
    [
        (LINE[:5], lambda x: x.tile((2,)), [[0, 1], [2, 3], [4, -1]]),
        (LINE[:5], lambda x: x.tile((2,), floor_mode=True), [[0, 1], [2, 3]]),
        (LINE, lambda x: x.tile((2,), strides=(2,), dilation=(3,)), [[0, 3], [2, 5], [4, -1]]),
        (LINE[:3], lambda x: x.pad(((1, 2),)), [-1, 0, 1, 2, -1, -1]),
        (LINE[:2], lambda x: x.unsqueeze(-1).expand((-1, 3)), [[0, 0, 0], [1, 1, 1]]),
        (GRID, lambda x: x.permute((-1, 0)).flatten(), GRID.T.ravel()),
        (GRID, lambda x: x[::-2, None, 1:10], GRID[::-2, None, 1:10]),
        (GRID, lambda x: x[..., -1], GRID[..., -1]),
        (GRID, lambda x: x[1:2].squeeze(-2), GRID[1]),
        (GRID, nested, PADDED.reshape(2, 2, 2, 1, 2).transpose(0, 2, 1, 3, 4)),
    ],
)
def test_arrangements(backend, source, arrange, expected):
    np.testing.assert_array_equal(read(backend, arrange, source, np.shape(expected)), expected)


def test_offsets(backend):
    with tw.Builder() as b:
        x = b.array("x", ["m", "n"], tw.int32).tile((2, 4))
        rows, columns = b.array("rows", [2], tw.int64), b.array("columns", [4], tw.int64)
        rows.store(x[1, 0].offsets(0))
        columns.store(x[1, 0].offsets(-1))
        b.array("flat", [2, 4], tw.int64).store(x[1, 0].offsets())
        b.array("strides", [2], tw.int64).store(tl.join(*map(x.source.stride, (0, 1))))
    outputs = [np.zeros(shape, np.int64) for shape in (2, 4, (2, 4), 2)]
    backend.run(b.kernel, GRID.T[:3], *outputs)
    flat = [[2, 6, 10, 14], [3, 7, 11, 15]]
    assert [out.tolist() for out in outputs] == [[2, 3], [0, 1, 2, 3], flat, [1, 4]]


def test_offsets_of_a_flattened_view(backend):
    with tw.Builder() as b:
        x = b.array("x", ["m", "n"], tw.int32).flatten().tile((5,))
        out = b.array("out", ["m", "n"], tw.int32).flatten().tile((5,))
        with b.grid(*x.shape) as (i,):
            out[i] = x[i].offsets(0) * 100 + x[i].offsets(1)
    out = np.zeros((3, 4), np.int32)
    backend.run(b.kernel, GRID, out)
    np.testing.assert_array_equal(out, GRID // 4 * 100 + GRID % 4)


def row_sums(dtype, total):
    with tw.Builder("row_sums") as b:
        x, out = b.array("x", ["m", "n"], dtype), b.array("out", ["m"], total)
        out.store(tl.sum(x, axis=1))
    return b.kernel


@pytest.mark.costly
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (GRID.T, [12, 15, 18, 21]),
        (GRID[:, ::2], [2, 10, 18]),
        (GRID[1:, 1:], [18, 30]),
        (np.broadcast_to(np.int32(1), (2, 64)), [64, 64]),
        (np.zeros((5, 0), np.int32), [0] * 5),
    ],
)
def test_layouts(backend, x, expected):
    out = np.full(len(x), -1, np.int32)
    backend.run(row_sums(tw.int32, tw.int32), x, out)
    assert out.tolist() == expected


def test_offsets_past_two_to_the_31(backend):
    with tw.Builder() as b:
        x, rows = b.array("x", ["m", "n"], tw.int8), b.array("rows", [2], tw.int32)
        b.array("out", [2], tw.int32).store(tl.sum(x[rows], axis=1))
    rows, out = np.array([524288, 1], np.int32), np.zeros(2, np.int32)
    if backend.is_gpu:
        import torch

        x = torch.zeros((524289, 4096), dtype=torch.int8, device="cuda")
    else:
        x = np.zeros((524289, 4096), np.int8)  # Pages that nothing touches take no memory.
    x[-1] = 7
    backend.run_once(b.kernel, x, rows, out)
    assert out.tolist() == [7 * 4096, 0]


@pytest.mark.costly
def test_indices_as_in_numpy(backend, rng):
    x = rng.integers(0, 99, (4, 5, 6), np.int32)
    i, j = np.array([3, 0, 3], np.int32), np.array([[1], [4]], np.int64)
    keys = [
        lambda i, j: i,
        lambda i, j: (slice(None), i),
        lambda i, j: (i, j),
        lambda i, j: (i, slice(1, 3), j),
        lambda i, j: (2, slice(None), i),
        lambda i, j: (None, slice(None), j, -1),
    ]
    expected = [x[key(i, j)] for key in keys]
    with tw.Builder() as b:
        source, *indices = (b.array(f"x{n}", a.shape, a.dtype) for n, a in enumerate((x, i, j)))
        for n, (key, result) in enumerate(zip(keys, expected, strict=True)):
            b.array(f"out{n}", result.shape, tw.int32).store(source[key(*indices)])
    outputs = [np.zeros_like(result, order="C") for result in expected]
    backend.run(b.kernel, x, i, j, *outputs)
    for out, result in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(out, result)


def test_indices_out_of_range_touch_nothing(backend):
    with tw.Builder() as b:
        x, at = b.array("x", ["n"], tw.int32, other=-5), b.array("at", [4], tw.int64)
        b.array("read", [4], tw.int32).store(x[at])
        b.array("total", [], tw.int32).store(tl.sum(x[at]) + tl.fill(x[at[1]], 100))
        b.array("written", ["n"], tw.int32)[at] = 9
    read, total, memory = np.zeros(4, np.int32), np.zeros((), np.int32), np.zeros(9, np.int32)
    backend.run(b.kernel, LINE, np.array([6, 7, -1, 2**40]), read, total, memory[1:8])
    assert (read.tolist(), total, memory.tolist()) == ([6, -5, -5, -5], 106, [0] * 7 + [9, 0])


def test_a_slice_with_run_time_bounds(backend):
    with tw.Builder() as b:
        x, ends = b.array("x", ["n"], tw.int32), b.array("ends", ["e"], tw.int64)
        out = b.array("out", ["rows"], tw.int32)
        with b.grid(out.shape[0]) as (i,):
            out[i] = tl.sum(x[ends[i] : ends[i + 1]])
    out = np.zeros(5, np.int32)
    backend.run(b.kernel, LINE[1:6], np.array([0, 0, 2, 2, 5, 5]), out)
    assert out.tolist() == [0, 3, 0, 12, 0]


def test_a_program_reads_what_it_wrote(backend):
    with tw.Builder() as b:
        memory, out = (b.array(name, [256], tw.int32) for name in ("memory", "out"))
        memory.store(tl.arange(256))
        out.store(memory[::-1])
    memory, out = np.zeros((2, 256), np.int32)
    backend.run(b.kernel, memory, out)
    assert out.tolist() == list(range(255, -1, -1))


@pytest.mark.costly
def test_tuned_tiles_over_an_explicit_grid(backend, rng):
    rows, columns, depth = (tw.block_size(16, 64) for _ in range(3))
    with tw.Builder("matmul") as b:
        lhs = b.array("a", ["m", "k"], tw.float16).tile((rows, depth))
        rhs = b.array("b", ["k", "n"], tw.float16).tile((depth, columns))
        out = b.array("out", ["m", "n"], tw.float32).tile((rows, columns))
        with b.grid(*out.shape) as (i, j):
            out[i, j] = b.loop(0, lhs.shape[1], lambda k, acc: acc + lhs[i, k] @ rhs[k, j], 0.0)
    x, y = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((70, 83), (83, 37)))
    out = np.zeros((70, 37), np.float32)
    backend.run(b.kernel, x, y, out)
    np.testing.assert_array_equal(out, x.astype(np.float64) @ y)


@pytest.mark.parametrize("axis", range(3))
def test_a_long_grid(backend, axis):
    shape = [1, 1, 1]
    shape[axis] = 70_000 if backend.is_gpu else 70
    with tw.Builder() as b:
        out = b.array("out", ["x", "y", "z"], tw.int32)
        with b.grid(*out.shape) as position:
            out[position] = tl.program_id(axis) + tl.num_programs(axis)
    out = np.zeros(shape, np.int32)
    backend.run(b.kernel, out)
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size) + out.size)


def test_an_integer_argument_names_a_size(backend):
    with tw.Builder() as b:
        x, width = b.array("x", ["n"], tw.int32), b.scalar("width", int)
        out, windows = b.array("out", [None], tw.int32), x.tile((width,))
        with b.grid(*windows.shape) as (i,):
            out[i] = tl.sum(windows[i])
    out = np.zeros(3, np.int32)
    backend.run(b.kernel, LINE, 3, out)
    assert out.tolist() == [3, 12, 6]
    with pytest.raises(tw.Error, match="must be positive"):
        backend.run_once(b.kernel, LINE, 0, out)


def test_the_halves_of_a_tuned_tile_have_one_size(backend):
    block = tw.block_size(4, 16)
    with tw.Builder() as b:
        x, out = b.array("x", [16], tw.int32).tile((block,))[0].load(), b.array("out", [], tw.int32)
        out.store(tl.max(x[block // 2 :] - x[: block // 2]) * 2 - x.shape[0])
    out = np.ones((), np.int32)
    backend.run(b.kernel, np.arange(16, dtype=np.int32), out)
    assert out == 0


def test_the_bounds_of_a_symbol_are_checked():
    with tw.Builder() as b:
        b.array("out", [tw.Symbol("n", upper_bound=4, power_of_two=True)], tw.int8).store(1)
    for size, message in ((8, "n must be at most 4"), (3, "n must be a power of two")):
        with pytest.raises(tw.Error, match=message):
            b.kernel(np.zeros(size, np.int8))
    b.kernel(out := np.zeros(4, np.int8))
    assert out.all()
