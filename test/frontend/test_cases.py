"""Inputs that break other tile compilers, through kernels written in Python."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arranged import blocked, cell, tiled
from tilewright import Tensor


def f32(values):
    return np.array(values, np.float32)


def reduced(backend, function, x, tile, dtype=np.float32):
    """`function` of a vector that fits one tile."""

    def application(x, out):
        out = function(x)

    out = cell(dtype)
    backend.run_once(tiled(application, (x, out), tile), x, out)
    return out.item()


def mapped(backend, function, *arguments, dtype=None):
    def application(out, *values):
        out = function(*values)

    out = np.full(arguments[0].shape, 99, dtype or arguments[0].dtype)
    backend.run_once(tiled(application, (out, *arguments), 4), out, *arguments)
    return out.tolist()


def row_sums(backend, x, dtype=None, block=4):
    def arrangement(x, out):
        return x.tile((1, block)).tile((1, -1)), out.tile((1,))

    def application(x, out):
        total = 0
        for j in range(x.shape[1]):
            total += tl.sum(x[0, j], axis=1)
        out = total

    out = np.full(len(x), 99, dtype or x.dtype)
    backend.run_once(tw.make(arrangement, application, (Tensor(2), Tensor(1))), x, out)
    return out.tolist()


def product(backend, function, a, b, tile):
    def application(a, b, out):
        out = function(a, b)

    out = np.full((len(a), b.shape[1]), np.nan, np.float32)
    backend.run_once(tiled(application, (a, b, out), tile), a, b, out)
    return out


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda x: tl.mean((x - tl.mean(x)) ** 2), [1, 2, 3], 2 / 3),
        (tl.var, [1, 2, 3], 2 / 3),
        (tl.max, [-3, -1, -2], -1),
        (lambda x: tl.sum(tl.exp(x)), [0, 0, 0], 3),
        (tl.max, [np.nan, 6, 8], np.nan),
        (lambda x: tl.argmax(x, 0), [np.nan, 6, 8], 0),
        (lambda x: tl.argmax(x, 0), [5, 5, 1], 0),
        (lambda x: tl.argmax(x, 0), [-np.inf] * 3, 0),
    ],
)
def test_out_of_bounds_nan_and_ties(backend, function, values, expected):
    assert reduced(backend, function, f32(values), 4) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("loop", [range, tl.static_range])
def test_out_of_bounds_in_a_carried_variable(backend, loop):
    def application(x, out):
        squares, state = 0.0, (0, [0.0])
        for i in loop(2):
            squares += (x[i] - 3) ** 2
            state = i, [state[1][0] + x[i]]
        out = tl.sum(squares) + 100 * tl.sum(state[1][0])

    x, out = f32([1, 2, 3, 4, 5]), cell()
    backend.run(blocked(application, (x, out), 4), x, out)
    assert out == 10 + 100 * 15


def test_out_of_bounds_in_a_variable_that_the_first_iteration_sets(backend):
    def application(x, out):
        for i in range(2):
            total = total + x[i] if i else x[0]  # noqa: F821
        out = tl.sum(total)

    x, out = f32([1, 2, 3, 4, 5]), cell()
    backend.run_once(blocked(application, (x, out), 4), x, out)
    assert out == 15


def test_out_of_bounds_in_a_dot(backend):
    a, b = np.zeros((16, 17), np.float32), np.zeros((17, 16), np.float32)
    out = product(backend, lambda a, b: tl.dot(tl.exp(a), tl.exp(b)), a, b, 32)
    np.testing.assert_allclose(out, np.full((16, 16), 17))


def test_offsets_past_two_to_the_31(backend):
    def application(x, row, total, picked):
        total = tl.sum(x.source[x.source.shape[0] - 1])
        picked = x.source.flatten().tile((4096,))[row.to(tl.int32)]

    x = np.zeros((65537, 32768), np.int8)  # Pages that are never touched take no memory.
    x[-1] = 7
    x[-2, -1] = 1
    total, picked = cell(np.int32), np.zeros(4096, np.int8)
    tensors = Tensor(2), Tensor(0), Tensor(0), Tensor(shape=(4096,))
    kernel = tw.make(lambda x, r, t, p: (x, r, t, p.tile((-1,))), application, tensors)
    backend.run_once(kernel, x, 524288, total, picked)
    assert total == 229376
    assert picked.tolist() == [7] * 4096


def test_layouts(backend):
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert row_sums(backend, matrix.T) == [12, 15, 18, 21]
    assert row_sums(backend, matrix[:, ::2]) == [2, 10, 18]
    assert reduced(backend, tl.sum, np.broadcast_to(f32(1), (64, 2)), -1) == 128
    assert mapped(backend, lambda x: x, matrix.ravel()[1:]) == list(range(1, 12))


def test_an_output_that_overlaps_itself_or_is_read_only_is_refused(backend):
    def application(out):
        out = 1

    kernel, memory = tiled(application, [f32([0])], 4), np.zeros(4, np.float32)
    with pytest.raises(tw.Error, match="overlap"):
        backend.run_once(kernel, np.lib.stride_tricks.as_strided(memory, (4,), (0,)))
    memory.flags.writeable = False
    with pytest.raises(tw.Error, match="read-only"):
        kernel(memory)
    assert not memory.any()


def test_integer_division_floors(backend):
    a, b = np.array([-7, 7], np.int32), np.array([2, -2], np.int32)
    assert mapped(backend, lambda a, b: a // b, a, b) == [-4, -4]
    assert mapped(backend, lambda a, b: a % b, a, b) == [1, -1]
    assert mapped(backend, lambda a: a // 32, np.arange(-64, -56)) == [-2] * 8

    def gather(table, indices):
        indices = table.source[indices // 32 + 3]

    table, indices = np.arange(8) * 10, np.arange(-64, -56)
    backend.run_once(tiled(gather, (table, indices), 8), table, indices)
    assert indices.tolist() == [10] * 8


def test_precision(backend):
    a = np.full((16, 16), 1 + 2**-12, np.float32)
    np.testing.assert_array_equal(product(backend, tl.dot, a, np.eye(16, dtype=a.dtype), 16), a)
    assert reduced(backend, tl.mean, np.full(1024, 100, np.float16), 1024, np.float16) == 100
    assert mapped(backend, lambda x: x, np.array([256, 0]), dtype=bool) == [True, False]


def test_scalars_are_exact(backend):
    assert mapped(backend, lambda x, scale: x * scale, np.ones(2), 0.1) == [0.1, 0.1]
    assert mapped(backend, lambda x: x * 0.1, np.ones(2)) == [0.1, 0.1]
    for number in (0, 1, 2**31, 2**40):
        assert mapped(backend, lambda x, n: x + n, np.zeros(1, np.int64), number) == [number]


def test_scalars_do_not_widen_a_tile():
    def application(x, scale):
        assert (x * scale).dtype == tl.float16
        x *= scale

    x = np.ones(2, np.float16)
    tiled(application, (x, 0.5))(x, 0.5)
    assert x.tolist() == [0.5, 0.5]


def test_bfloat16_rounds(backend):
    a, b = (np.array(values, ml_dtypes.bfloat16) for values in ([2.5, 256], [2, 1]))
    assert mapped(backend, lambda a, b: a + b, a, b, dtype=np.float32) == [4.5, 256]


@pytest.mark.parametrize("axis", range(3))
def test_70000_tiles_along_an_axis(backend, axis):
    def application(out):
        out = 1

    # The interpreter runs programs one by one, and has no limit of 65,535 to get wrong.
    out = np.zeros(np.roll([70000 if backend.is_gpu else 70, 2, 1], axis), np.int8)
    backend.run_once(tiled(application, [out], 1), out)
    assert out.all()


def test_empty_axes(backend):
    assert row_sums(backend, np.zeros((5, 0), np.float32)) == [0] * 5
    a, b = np.zeros((3, 0), np.float32), np.zeros((0, 4), np.float32)
    np.testing.assert_array_equal(product(backend, tl.dot, a, b, -1), np.zeros((3, 4)))


def test_small_tiles(backend):
    a, b = np.ones((3, 5), np.float32), np.ones((5, 1), np.float32)
    assert product(backend, lambda a, b: a @ b, a, b, -1).tolist() == [[5]] * 3

    def application(x, out):
        out = (x * x)[2:5]

    x, out = np.arange(8), np.zeros(3, np.int64)
    backend.run_once(tiled(application, (x, out), shape_options={"constexpr": True}), x, out)
    assert out.tolist() == [4, 9, 16]


def test_the_loop_variable_after_a_loop(backend):
    def last(x, iterations):
        for i in range(iterations):
            x = x + i
        return x * 0 + i

    assert mapped(backend, lambda x: last(x + 0, 3), np.zeros(1, np.int64)) == [2]
    with pytest.raises(tw.Error, match=r"(?s)`i` is not available.*return x \* 0 \+ i"):
        mapped(backend, lambda x, n: last(x + 0, n), np.zeros(1, np.int64), 3)


SHIFT_BYTES = "and.b32 $0, $1, 0x1F1F1F1F; shl.b32 $0, $0, 3;"


@pytest.mark.parametrize("warps", [1, 2, 4, 8, 16, 32])
def test_packed_inline_assembly(backend, warps):
    def application(x):
        bits = 3
        (x,) = tl.elementwise_inline_asm(
            SHIFT_BYTES,
            args=[x],
            constraints="=r,r",
            pack=4,
            result_shape_dtypes=[x],
            reference=lambda elements: elements << bits,
        )

    x = np.full(256, 3, np.uint8)
    backend.run_once(tiled(application, [x], 256).configure(warps=warps), x)
    assert x.tolist() == [24] * 256


def three_constraints(x):
    x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", [x], tl.int32, True, 1)


def misspelt_instruction(x):
    x = tl.inline_asm_elementwise("moov.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1)


def conflicting_hints(x):
    x = tl.load(x, cache_modifier=".cg", eviction_policy="evict_first")


@pytest.mark.parametrize(
    "application", [three_constraints, misspelt_instruction, conflicting_hints]
)
def test_bad_assembly_is_refused_at_its_line(application):
    with pytest.raises(tw.Error) as caught:
        _ = tiled(application, [f32([0])], 128).compile(tw.spec((128,), tw.int32)).cubin
    span = caught.value.spans[0]
    assert (span.file, span.line) == (__file__, application.__code__.co_firstlineno + 1)
