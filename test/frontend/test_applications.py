"""What an application does with its parameters, and how a caller passes them."""

import functools

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arranged import blocked, cell, tiled
from tilewright import Symbol, Tensor


def test_reading_loads_at_once_and_assigning_stores(backend):
    def application(x, y):
        old = x
        x, y = y, x
        y += old

    x, y = np.arange(5), np.arange(5) * 10
    backend.run(tiled(application, (x, y), 3), x, y)
    assert (x.tolist(), y.tolist()) == ([0, 10, 20, 30, 40], [0, 2, 4, 6, 8])


def write_double(source, target):
    target = 2 * source


def pass_on(source, target):
    write_double(source, target=target)


def test_a_helper_stores_to_the_view_that_it_was_passed(backend):
    def application(x, out):
        for i in range(x.shape[0]):
            pass_on(x[i], out[i])
            out[i] += 1

    x, out = np.arange(10), np.zeros(10, np.int64)
    backend.run(blocked(application, (x, out), 4), x, out)
    np.testing.assert_array_equal(out, 2 * x + 1)


def test_a_dead_assignment_in_a_helper_rebinds_the_callers_variable(backend):
    def only_if(condition, source, target):
        if condition:
            pass_on(source, target)

    def reads_it_again(target):
        target = 0
        target = 5
        assert target
        return target

    def application(x, iterations, out):
        local = x
        for iteration in range(iterations):
            only_if(iteration != 1, local, local)
        out = reads_it_again(local) + local

    x, out = np.arange(5), np.zeros(5, np.int64)
    backend.run(tiled(application, (x, 4, out), 4), x, 4, out)
    np.testing.assert_array_equal(out, 8 * x + 5)


def test_a_carried_variable_takes_the_widest_type_and_shape(backend):
    def application(x, out):
        acc = 0
        for i in range(x.shape[0]):
            acc += x[i]
        out = tl.sum(acc)

    x, out = np.full(10, 0.25, np.float32), cell()
    backend.run(blocked(application, (x, out), 4), x, out)
    assert out == 2.5


def test_offsets_and_the_source(backend):
    def application(x, rows, flat, shifted):
        rows = x.offsets(0)[:, None] + 100 * x.source.shape[-1] + 1000 * x.source.stride(1)
        flat = x.offsets()
        shifted = x.source[x.offsets(0)[:, None] + 1, x.offsets(-1)[None, :]]

    x = np.arange(30).reshape(3, 10)[:, ::2]
    arrays = x, *np.zeros((3, 3, 5), np.int64)
    backend.run(tiled(application, arrays, (2, 3), other=-1), *arrays)
    np.testing.assert_array_equal(arrays[1], np.broadcast_to([[2500], [2501], [2502]], (3, 5)))
    np.testing.assert_array_equal(arrays[2], x)
    np.testing.assert_array_equal(arrays[3], [*x[1:], [-1] * 5])


def test_one_subscript_runs_through_several_levels(backend):
    def application(x, out):
        for i in range(x.shape[0]):
            for j in range(x.dtype.shape[0]):
                out[i, j] = x[i][j] + 100 * i + 10 * j

    def arrangement(*tensors):
        return [x.tile((2,)).tile((2,)).tile((-1,)) for x in tensors]

    x, out = np.arange(7), np.zeros(7, np.int64)
    backend.run(tw.make(arrangement, application, (Tensor(1),) * 2), x, out)
    assert out.tolist() == [0, 1, 12, 13, 104, 105, 116]


def test_one_tensor_can_have_two_views(backend):
    def arrangement(x, out):
        return x[:-1].tile((4,)), x[1:].tile((4,)), out.tile((4,))

    def application(left, right, out):
        out = right - left

    x, out = np.arange(10) ** 2, np.zeros(9, np.int64)
    backend.run(tw.make(arrangement, application, (Tensor(1), Tensor(1))), x, out)
    np.testing.assert_array_equal(out, np.diff(x))


def test_a_table_needs_no_place_in_the_grid(backend):
    def application(table, indices, out):
        out = table.source[indices]

    def arrangement(table, indices, out):
        return table, indices.tile((4,)), out.tile((4,))

    table, indices, out = np.arange(50) * 3, np.array([49, 0, 7, 50, 7]), np.ones(5, np.int64)
    kernel = tw.make(arrangement, application, [Tensor(1) for _ in range(3)])
    backend.run(kernel, table, indices, out)
    assert out.tolist() == [147, 0, 21, 0, 21]


def test_symbols_constants_and_partials(backend):
    block, shift = Symbol("BLOCK", constexpr=True), Symbol("SHIFT", constexpr=True)

    def arrangement(x, mode, out, size):
        return x.tile((size,)), mode, out.tile((size,))

    def application(x, mode, out, factor):
        out = x * factor + tl.arange(0, block) + shift if mode == "ramp" else x

    kernel = tw.make(
        functools.partial(arrangement, size=block),
        functools.partial(application, factor=10),
        (Tensor(1, name="input"), Tensor(0, constexpr=True, value="ramp"), Tensor(1)),
        num_warps=2,
        num_stages=(1, 2),
        max_num_configs=2,
        kernel_name="ramp",
    )
    x, out = np.arange(5), np.zeros(5, np.int64)
    backend.run_once(kernel, input=x, out=out, BLOCK=3, SHIFT=100)
    assert out.tolist() == [100, 111, 122, 130, 141]
    backend.run_once(kernel, x, "copy", out, 2)
    assert out.tolist() == x.tolist()


def test_jit_takes_views_as_annotations(backend):
    block = tw.block_size(lower_bound=4, upper_bound=8)

    @tw.jit(num_warps=1)
    def number(out: Tensor(2).tile((1, block))):
        out = tl.program_id(0) * 100 + tl.num_programs(0)

    out = np.zeros((2, 6), np.int32)
    backend.run(number.configure(block0=4), out)
    assert out.tolist() == [[4] * 4 + [104] * 2, [204] * 4 + [304] * 2]


def test_whole_axes_of_different_forms_can_meet(backend):
    def application(x, out):
        out = x

    def arrangement(x, out):
        return x.flatten().tile((-1,)), out.tile((-1,))

    kernel = tw.make(arrangement, application, (Tensor(2), Tensor(1)))
    x, out = np.arange(15).reshape(5, 3).T, np.zeros(15, np.int64)
    backend.run(kernel, x, out)
    np.testing.assert_array_equal(out, x.ravel())
    with pytest.raises(tw.Error, match="out = x"):
        backend.run_once(kernel, x, out[:14])


def test_sizes_share_a_variant():
    def application(x, out):
        out = x - tl.max(x)

    kernel = tiled(application, (np.empty((1, 1)),) * 2, (1, -1))
    texts = {kernel._specialize(np.empty((3, n)), np.empty((3, n)))[0] for n in (33, 39, 41, 63)}
    assert len(texts) == 1


def test_a_constant_among_the_tensors_goes_to_the_arrangement(backend):
    def arrangement(x, part, out, size):
        return x[part].tile((size,)), out.tile((size,))

    def application(x, out):
        out = x

    kernel = tw.make(arrangement, application, (Tensor(1), slice(1, 4), Tensor(1), 2))
    backend.run(kernel, np.arange(6), out := np.zeros(3, np.int64))
    assert out.tolist() == [1, 2, 3]


def test_int_and_float_stand_for_every_type_of_their_kind(backend):
    @tw.jit
    def scale(
        x: Tensor(1, dtype=int).tile((2,)),
        factor: Tensor(0, dtype=float),
        out: Tensor(1, dtype=float).tile((2,)),
    ):
        out = x * factor

    for integer, real in (np.int32, np.float16), (np.uint8, np.float64):
        backend.run(scale, np.arange(3, dtype=integer), 0.5, out := np.zeros(3, real))
        assert out.tolist() == [0, 0.5, 1]
    with pytest.raises(tw.Error, match="'x' must have an integer dtype, not float64"):
        scale(np.ones(3), 0.5, out)
