"""Jagged axes in each of the three ways to write a kernel."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.assertions import on_a_fresh_gpu
from support.jagged_rows import assert_rows, call, random_jagged, rows_of, run, skewed, with_gaps
from support.stages import stages
from tilewright import ein

BLOCK = tw.Symbol("BLOCK", constexpr=True)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


@tw.kernel("b [n] d -> b d")
def row_sums(x):
    return tl.sum(x, axis=1)


@tw.kernel("b n d, b n d -> b n d")
def add_coordinates(x, y):
    return x + y + (1000 * tl.index("b")[:, None] + tl.index("n") - tl.size("n"))[:, :, None]


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale, causal=False):
    scores = tl.dot(q, tl.trans(k)) * scale
    if causal:
        scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -float("inf"))
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sums_of_rows_of_which_some_are_empty(backend, index):
    x = tw.Jagged(np.arange(1.0, 6), np.array([0, 0, 2, 2, 5, 5], index))
    assert call(backend, ein.sum, "b [n]", x).tolist() == [0, 3, 0, 12, 0]
    nothing = tw.Jagged(np.zeros(0), np.zeros(3, index))
    assert call(backend, ein.sum, "b [n]", nothing).tolist() == [0, 0]


@pytest.mark.costly
def test_an_empty_batch(backend):
    x = tw.Jagged(np.zeros((0, 4), np.float32), np.zeros(1, np.int64))
    assert run(backend, row_sums, x).shape == (0, 4)
    assert run(backend, add_coordinates, x, x).shape == (0, None, 4)


def test_a_jagged_axis_in_brackets_is_streamed(backend, rng):
    x = with_gaps(rng, random_jagged(rng, skewed(rng, 7, 50), 5))
    sums = run(backend, row_sums.configure(n=8), x)
    np.testing.assert_allclose(sums, [row.sum(0) for row in rows_of(x)], atol=1e-5)


@pytest.mark.costly
@pytest.mark.parametrize("batch", [1, 40])
def test_a_jagged_axis_out_of_brackets_is_spread_over_the_grid(backend, rng, batch):
    packed = random_jagged(rng, skewed(rng, batch, 30, np.int32), 3)
    x, y = with_gaps(rng, packed), packed.with_values(packed.values * 2)
    result = run(backend, add_coordinates.configure(n=8), x, y)
    expected = [
        3 * row + (1000 * b + np.arange(len(row)) - len(row))[:, None]
        for b, row in enumerate(rows_of(x))
    ]
    assert result.offsets is x.offsets
    assert_rows(result, expected, 1e-4)


@pytest.mark.costly
def test_the_grid_follows_the_total_length(rng):
    """One row of 100,000 among 2,000 of 3 needs about 4,000 programs, and not 3 million."""

    offsets = np.concatenate([[0], np.cumsum([3] * 1000 + [100_000] + [3] * 1000)])
    x = random_jagged(rng, offsets, 4)
    text, arguments = add_coordinates.configure(n=64, d=4)._specialize(x, x)
    *_, (_, last) = stages(text)
    (launch,) = last.launches(arguments, 132)
    assert launch.programs == offsets[-1] // 64 + len(x)


def test_a_dense_array_is_cut_or_padded_to_each_row(backend, rng):
    x, dense = random_jagged(rng, skewed(rng, 6, 20), 4), rng.random((6, 9, 4), np.float32)
    padded = np.pad(dense, [(0, 0), (0, 11), (0, 0)])
    result = call(backend, ein.add, "b n d, b n d", x, dense)
    assert_rows(
        result, [row + own[: len(row)] for row, own in zip(rows_of(x), padded, strict=True)]
    )


def test_ein_operations(backend, rng):
    x = random_jagged(rng, skewed(rng, 6, 20), 2, 3)
    rows, weight = rows_of(x), rng.random((3, 8), np.float32)
    assert_rows(call(backend, ein.softmax, "b [n] h d", x), [softmax(row, 0) for row in rows])
    assert_rows(call(backend, ein.sum, "... [d]", x), [row.sum(2) for row in rows])
    assert_rows(call(backend, ein.flip, "b [n] h d", x), [row[::-1] for row in rows])
    assert_rows(call(backend, ein.sort, "b [n] h d", x), [np.sort(row, 0) for row in rows])
    assert_rows(
        call(backend, ein.dot, "b n h [d], [d] e -> b n h e", x, weight), [r @ weight for r in rows]
    )
    moved = call(backend, ein.id, "b n h d -> b (h d) n", x)
    assert moved.shape == (6, 6, None)
    assert_rows(moved, [row.reshape(-1, 6).T for row in rows])
    sums = call(backend, ein.sum, "b [n h] d -> d b", x)
    np.testing.assert_allclose(sums.T, [row.sum((0, 1)) for row in rows], atol=1e-5)


def test_coordinates_count_from_the_start_of_a_row(backend):
    x, places = tw.Jagged(np.arange(5.0), np.array([0, 2, 5])), np.array([1, 1])
    assert call(backend, ein.get_at, "b [n], b -> b", x, places).tolist() == [1, 3]
    assert call(backend, ein.argmax, "b [n] -> b", x).tolist() == [1, 2]
    added = call(backend, ein.add_at, "b [n], b, b -> b [n]", x, places, np.array([10.0, 20]))
    assert added.values.tolist() == [0, 11, 2, 23, 4]


def test_a_jagged_array_as_out(backend, rng):
    x = random_jagged(rng, skewed(rng, 5, 9), 2)
    out, per_row = with_gaps(rng, x), rng.random((5, 2), np.float32)
    gaps = np.isnan(out.values)
    call(backend, ein.id, "b d -> b n d", per_row, out=out)
    assert_rows(out, [0 * row + own for row, own in zip(rows_of(x), per_row, strict=True)])
    assert (np.isnan(out.values) == gaps).all()


@pytest.mark.costly
@pytest.mark.parametrize("causal", [False, True])
def test_attention(backend, rng, causal):
    queries = skewed(rng, 4, 40)
    keys = queries if causal else skewed(rng, 4, 50) + np.arange(5)
    q, k, v = (
        tw.Jagged(rng.standard_normal((o[-1], 2, 16)).astype(np.float16).swapaxes(0, 1), o, dim=2)
        for o in (queries, keys, keys)
    )
    result = run(backend, attention.configure(m=16, n=16), q, k, v, scale=0.25, causal=causal)

    def expected(q, k, v):
        scores = q.astype(float) @ k.swapaxes(1, 2) / 4
        return softmax(np.where(np.tri(*scores.shape[1:]) >= causal, scores, -np.inf), 2) @ v

    assert_rows(result, map(expected, *map(rows_of, (q, k, v))), 3e-3)


def tiles(x, out, block=BLOCK):
    shape = (1, *[block] * (x.ndim - 1))
    return x.tile(shape), out.tile(shape)


def copy(x, out):
    out = x


@pytest.mark.costly
@pytest.mark.parametrize("dim", [1, 2])
def test_an_arrangement_that_pads(backend, rng, dim):
    offsets = skewed(rng, 5, 11)
    x = tw.Jagged(np.moveaxis(rng.random((offsets[-1], 6)), 0, dim - 1), offsets, dim=dim)
    pad = tw.make(tiles, copy, (tw.Tensor(3, jagged_dim=dim, other=-1), tw.Tensor(3)))
    out = np.zeros([11 if size is None else size for size in x.shape])
    run(backend, pad, x, out, BLOCK=4)
    for row, found in zip(rows_of(x), out, strict=True):
        gaps = [(0, a - b) for a, b in zip(found.shape, row.shape, strict=True)]
        assert (found == np.pad(row, gaps, constant_values=-1)).all()


@pytest.mark.costly
def test_an_arrangement_that_expands_to_a_jagged_size(backend, rng):
    def arrangement(out, x):
        return tiles(out, x.expand((-1, out.shape[1], -1)))

    def application(out, x):
        out = x + out.offsets(1)[:, None] + 100 * out.source.shape[1]

    kernel = tw.make(arrangement, application, (tw.Tensor(3, jagged_dim=1), tw.Tensor(3)))
    out, x = with_gaps(rng, random_jagged(rng, skewed(rng, 35, 21), 3)), rng.random((35, 1, 3))
    run(backend, kernel, out, x, BLOCK=4)
    lengths = out.lengths.tolist()
    assert_rows(
        out, [own + np.arange(n)[:, None] + 100 * n for own, n in zip(x, lengths, strict=True)]
    )


def test_an_arrangement_that_loops_over_a_row(backend, rng):
    def arrangement(x, out):
        x = x.tile((1, 4)).tile((1, -1)).squeeze(1)
        x.dtype = x.dtype.squeeze(0)
        return x, out.tile((1,))

    def application(x, out):
        total = 0.0
        for k in range(x.shape[0]):
            total += x[k]
        out = tl.sum(tl.fill(total, 0))

    kernel = tw.make(arrangement, application, (tw.Tensor(2, jagged_dim=1), tw.Tensor(1)))
    x, out = random_jagged(rng, skewed(rng, 6, 19)), np.full(6, np.nan, np.float32)
    run(backend, kernel, x, out)
    np.testing.assert_allclose(out, [row.sum() for row in rows_of(x)], atol=1e-5)


def build_centring():
    with tw.Builder("centre") as b:
        x, out = (b.jagged(name, ["batch", "n", 4], tw.float32) for name in ("x", "out"))
        with b.grid(x.batch) as (row,):
            out[row] = x[row] - tl.mean(x[row], axis=0)
    return b.kernel


def test_the_builder(backend, rng):
    x = random_jagged(rng, skewed(rng, 6, 40) + np.arange(7), 4)
    out = x.with_values(np.zeros_like(x.values))
    run(backend, build_centring().configure(n=16), x, out)
    assert_rows(out, [row - row.mean(0) for row in rows_of(x)])


@pytest.mark.costly
@pytest.mark.parametrize(
    "offsets",
    [
        [0, 9, 4, 10],
        [0, 4, 2**62, 10],
        [-(2**63), 3, 2**63 - 1, -1],
        [0, 3, 6, 11],
        [10, 10, 0, 10],
    ],
)
def test_the_device_code_asserts_that_offsets_are_right(offsets):
    """The interpreter checks every address of the last stage too."""
    x = np.ones((10, 4), np.float32)
    for kernel, count in ((row_sums, 1), (add_coordinates.configure(n=2), 2)):
        text, arguments = kernel._specialize(*[tw.Jagged(x, np.array([0, 3, 6, 10]))] * count)
        for argument in arguments:
            if isinstance(argument, np.ndarray) and argument.dtype == np.int64:
                argument[:] = offsets
        *_, (_, last) = stages(text)
        with pytest.raises(tw.Error, match="offsets' must rise"):
            last.run(arguments)


@pytest.mark.parametrize("call", ["tw.jagged.sum(x)", "tw.jagged.softmax(x)", "x[:, 1:]"])
def test_wrong_offsets_are_an_assertion_on_a_gpu(gpu, call):
    output = on_a_fresh_gpu(f"""
        values, offsets = torch.ones(5, 4).cuda(), torch.tensor([0, 4, 2, 9]).cuda()
        torch.cuda.set_sync_debug_mode("error")
        x = tw.Jagged(values, offsets)
        {call}
    """)
    assert "offsets' must rise" in output
