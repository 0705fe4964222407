"""An operator library as NineToothed's users write them. Only these imports are ours."""

import copy
import enum
import functools
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as ninetoothed
import tilewright.language as ntl
from tilewright import Symbol, Tensor
from tilewright.language import libdevice


def build(premake, *args, **kwargs):
    return ninetoothed.make(*premake(*args, **kwargs), num_warps=None, max_num_configs=1)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def flat(*tensors, block_size=None):
    size = ninetoothed.block_size() if block_size is None else block_size
    return tuple(t.flatten().tile((size,)) if t.ndim else t for t in tensors)


def along(*tensors, dim, block_size):
    def arrange(tensor):
        kept = tuple(axis for axis in range(tensor.ndim) if axis != dim % tensor.ndim)
        ones, leading = (1,) * len(kept), tuple(range(len(kept)))
        view = tensor.permute((*kept, dim)).flatten(start_dim=-1)
        view = view.tile((*ones, block_size)).tile((*ones, -1))
        view.dtype = view.dtype.squeeze(leading)
        view.dtype.dtype = view.dtype.dtype.squeeze(leading)
        return view

    return tuple(arrange(tensor) if tensor.ndim else tensor for tensor in tensors)


def gelu(input, alpha, output):
    output = alpha * input * (1 + ntl.erf(input / ntl.sqrt(2.0)))


def softplus(input, alpha, output):
    wide = ntl.cast(input, ntl.float32)
    output = ntl.where(wide * alpha > 20, wide, libdevice.log1p(ntl.exp(wide * alpha)) / alpha)


def outliers(input, alpha, output):
    above, below = input > alpha, input == float("-inf")
    output = above or below


def signed_power(input, alpha, output):
    output = libdevice.copysign(libdevice.pow(ntl.abs(input), alpha), input)


def clipped(input, alpha, output):
    output = ninetoothed.language.clamp(input, -alpha, alpha).to(output.dtype)


@pytest.mark.parametrize(
    ("application", "reference"),
    [
        (gelu, lambda x: 0.5 * x * (1 + np.vectorize(math.erf)(x / 2**0.5))),
        (softplus, lambda x: 2 * np.log1p(np.exp(x / 2))),
        (outliers, lambda x: x > 0.5),
        (signed_power, lambda x: np.sign(x) * abs(x) ** 0.5),
        (clipped, lambda x: x.clip(-0.5, 0.5)),
    ],
)
def test_pointwise(backend, rng, application, reference):
    def premake(ndim, dtype=None, block_size=None):
        tensors = Tensor(ndim, dtype=dtype), Tensor(0, dtype=ninetoothed.float64), Tensor(ndim)
        return functools.partial(flat, block_size=block_size), application, tensors

    x, out = normal(rng, 7, 5, 3).T, np.empty((3, 5, 7), np.float32)
    backend.run_once(build(premake, 3), x, 0.5, out)
    np.testing.assert_allclose(out, reference(x), atol=1e-5)


def test_an_array_of_rank_zero_is_shared_by_all_programs(backend):
    def application(input, factor, total):
        ntl.atomic_add(total, ntl.sum(input * factor))

    kernel = ninetoothed.make(
        functools.partial(flat, block_size=16), application, (Tensor(1), Tensor(0), Tensor(0))
    )
    total = np.array(5, np.float32)
    backend.run(kernel, np.ones(120, np.float32), np.array(2, np.float32), total)
    assert total == 245


def test_dropout(backend):
    def application(input, p, seed, output):
        output = ntl.where(ntl.rand(seed, input.offsets()) > p, input / (1 - p), 0)

    x, outs = np.ones((40, 50), np.float32), np.empty((2, 40, 50), np.float32)
    for out, block_size in zip(outs, (128, 1000), strict=True):
        tensors = Tensor(2), Tensor(0), Tensor(0), Tensor(2)
        kernel = ninetoothed.make(
            functools.partial(flat, block_size=block_size), application, tensors
        )
        backend.run_once(kernel, x, 0.75, 1234, out)
    np.testing.assert_array_equal(*outs)
    assert set(outs.flat) == {0, 4}
    assert outs.mean() == pytest.approx(1, abs=0.15)


def exp_in(x, dtype):
    working = ntl.float32 if dtype == ntl.float16 else dtype
    return ntl.cast(ntl.exp(ntl.cast(x, working)), dtype)


def test_online_softmax(backend, rng):
    def application(input, output):
        dtype = output.dtype.dtype
        running_max, total = ntl.cast(float("-inf"), dtype), ntl.cast(0, dtype)
        for i in range(input.shape[0]):
            higher = ntl.maximum(running_max, ntl.max(input[i]))
            total = total * exp_in(running_max - higher, dtype) + ntl.sum(
                exp_in(input[i] - higher, dtype)
            )
            running_max = higher
        for i in range(input.shape[0]):
            output[i] = exp_in(input[i] - running_max, dtype) / total

    tensors = Tensor(3, other=float("-inf"), shape_options={"constexpr": True}), Tensor(3)
    kernel = ninetoothed.make(functools.partial(along, dim=1, block_size=16), application, tensors)
    x, out = normal(rng, 2, 37, 3).astype(np.float16), np.empty((2, 37, 3), np.float16)
    backend.run(kernel, x, out)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True), rtol=1e-2)


def test_layer_norm_with_a_mask_written_out(backend, rng):
    def application(input, weight, eps, output, count):
        sums = ntl.zeros(input.dtype.shape, dtype=ntl.float32)
        for i in range(input.shape[0]):
            sums += input[i]
        mean = ntl.sum(sums, 0) / count
        squares = ntl.zeros(input.dtype.shape, dtype=ntl.float32)
        for i in range(input.shape[0]):
            gap = ntl.where(input[i].offsets(-1) < input.source.shape[-1], input[i] - mean, 0)
            squares += gap * gap
        for i in range(input.shape[0]):
            output[i] = (input[i] - mean) * ntl.rsqrt(ntl.sum(squares, 0) / count + eps) * weight[i]

    tensors = (
        Tensor(2, other=0),
        Tensor(2),
        Tensor(0),
        Tensor(2),
        Tensor(0, constexpr=True, value=70),
    )
    arrangement = functools.partial(along, dim=-1, block_size=ninetoothed.block_size(16, 32))
    x, weight, out = normal(rng, 3, 70), normal(rng, 70), np.empty((3, 70), np.float32)
    kernel = ninetoothed.make(arrangement, application, tensors)
    backend.run(kernel, x, np.broadcast_to(weight, x.shape), 1e-5, out, 70)
    normed = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, normed * weight, atol=1e-5)


def test_a_row_in_a_constexpr_block_and_a_result_of_lower_rank(backend, rng):
    size = Symbol("BLOCK_SIZE", constexpr=True)

    def application(input, output):
        output = ntl.sqrt(ntl.sum(input * input, axis=1))

    kernel = ninetoothed.make(
        lambda x, out, BLOCK_SIZE=size: (x.tile((1, BLOCK_SIZE)), out.tile((1,))),
        application,
        (Tensor(2), Tensor(1)),
    )
    x, out = normal(rng, 4, 50), np.empty(4, np.float32)
    backend.run_once(kernel, x, out, BLOCK_SIZE=64)
    np.testing.assert_allclose(out, np.linalg.norm(x, axis=1), rtol=1e-5)
    with pytest.raises(ninetoothed.Error, match="grids disagree"):
        backend.run_once(kernel, x, out, BLOCK_SIZE=32)


def test_stable_sort_by_packed_keys(backend, rng):
    def ordered(bits):
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    def application(input, values, indices, length):
        row = input[0]
        elements = ntl.arange(0, row.shape[0])
        keys = ordered(ntl.cast(row, ntl.int32, bitcast=True))
        keys = ntl.where(elements < length, keys, 0x7FFFFFFF)
        packed = ntl.sort((ntl.cast(keys, ntl.int64) << 32) | elements)
        values[0] = ordered(ntl.cast(packed >> 32, ntl.int32)).to(values[0].dtype, bitcast=True)
        indices[0] = packed & 0xFFFFFFFF

    tensors = Tensor(2), Tensor(2), Tensor(2), Tensor(0, constexpr=True)
    kernel = ninetoothed.make(functools.partial(along, dim=0, block_size=16), application, tensors)
    x = rng.integers(-4, 4, (11, 2)).astype(np.float32)
    values, indices = np.empty_like(x), np.empty(x.shape, np.int64)
    backend.run_once(kernel, x, values, indices, 11)
    np.testing.assert_array_equal(values, np.sort(x, 0))
    np.testing.assert_array_equal(indices, np.argsort(x, 0, kind="stable"))


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_padded_and_dilated_max_pooling(backend, rng, ceil_mode):
    def arrangement(input, output):
        window = Symbol("window", constexpr=True, upper_bound=16)
        pad, block = Symbol("pad", constexpr=True), ninetoothed.block_size()
        view = input.pad(((0, 0), (pad, pad))).tile((1, window), (-1, 2), (1, 2), not ceil_mode)
        view = view.ravel().flatten(end_dim=2).flatten(start_dim=1).tile((block, -1))
        result = (
            output.tile((1, 1)).ravel().flatten(end_dim=2).flatten(start_dim=1).tile((block, -1))
        )
        result.dtype = result.dtype.squeeze(1)
        return view, result

    def application(input, output):
        output = ntl.max(input, axis=-1)

    kernel = ninetoothed.make(arrangement, application, (Tensor(2, other=float("-inf")), Tensor(2)))
    x, out = -abs(normal(rng, 3, 10)), np.empty((3, 4 + ceil_mode), np.float32)
    backend.run_once(kernel, x, out, window=3, pad=1)
    padded = np.pad(x, ((0, 0), (1, 1 + ceil_mode)), constant_values=-np.inf)
    np.testing.assert_array_equal(out, sliding_window_view(padded, 5, 1)[:, ::2, ::2].max(2))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(backend, rng, interleaved):
    def arrangement(input, angles):
        shape = (1, input.shape[-1] // 2)
        options = {"strides": (-1, 1), "dilation": (1, 2)} if interleaved else {}
        halves = input.tile(shape, **options).tile((1, 2))
        halves.dtype = halves.dtype.squeeze(0)
        return halves, angles.tile(shape)

    def application(input, angles):
        first, second, sin, cos = input[0], input[1], ntl.sin(angles), ntl.cos(angles)
        input[0] = first * cos - second * sin
        input[1] = first * sin + second * cos

    options = (None, {"constexpr": True, "upper_bound": 128})
    kernel = ninetoothed.make(
        arrangement, application, (Tensor(2, shape_options=options), Tensor(2))
    )
    x, angles = normal(rng, 5, 12), normal(rng, 5, 6)
    halves = (x[:, ::2], x[:, 1::2]) if interleaved else (x[:, :6], x[:, 6:])
    expected = (halves[0] + 1j * halves[1]) * np.exp(1j * angles)
    backend.run_once(kernel, x, angles)
    np.testing.assert_allclose(halves[0] + 1j * halves[1], expected, atol=1e-5)


class Precision(enum.IntEnum):
    TF32 = enum.auto()
    IEEE = enum.auto()


def bmm(input, other, output, precision):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)
    if precision == 2:
        name: ntl.constexpr = "ieee"
    else:
        name: ntl.constexpr = "tf32"
    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k], input_precision=name)
    output = accumulator


def test_baddbmm(backend, rng):
    def arrangement(bias, input, other, alpha, output, precision):
        m, n, k = (ninetoothed.block_size() for _ in range(3))
        output, bias = output.tile((1, m, n)), copy.deepcopy(bias).tile((1, m, n))
        input = input.tile((1, m, k)).tile((1, 1, -1)).expand((-1, -1, output.shape[-1]))
        other = other.tile((1, k, n)).tile((1, -1, 1)).expand((-1, output.shape[-2], -1))
        input.dtype, other.dtype = input.dtype.squeeze((0, 1)), other.dtype.squeeze((0, 2))
        for level in (output, bias, input.dtype, other.dtype):
            level.dtype = level.dtype.squeeze(0)
        return bias, input, other, alpha, output, precision

    def application(bias, input, other, alpha, output, precision):
        product = ntl.zeros(output.shape, dtype=ntl.float32)
        bmm(input, other, product, precision)
        output = bias + alpha * product

    tensors = *(Tensor(rank) for rank in (3, 3, 3, 0, 3)), Tensor(0, constexpr=True)
    bias, a, b = normal(rng, 2, 20, 9), normal(rng, 2, 20, 37), normal(rng, 2, 37, 9)
    out, kernel = np.empty_like(bias), ninetoothed.make(arrangement, application, tensors)
    backend.run_once(kernel, bias, a, b, 3, out, Precision.IEEE)
    np.testing.assert_allclose(out, bias + 3 * a @ b, atol=1e-4)
    with pytest.raises(ninetoothed.Error, match="a dot runs along"):
        backend.run_once(kernel, bias, a, b[:, 1:], 3, out, Precision.IEEE)


def attend(query, key, value, mask, output, with_mask):
    for i in range(query.shape[0]):
        q = (1.44269504 * query[i]).to(query[i].dtype)
        acc = ntl.zeros((q.shape[-2], q.shape[-1]), dtype=ntl.float32)
        sum = ntl.full((q.shape[-2],), 1, dtype=ntl.float32)
        max = ntl.full((q.shape[-2],), float("-inf"), dtype=ntl.float32)
        for j in range(key.shape[0]):
            scores = ntl.dot(q, ntl.trans(key[j]))
            scores = ntl.where(key[j].offsets(-2) < key.source.shape[-2], scores, float("-inf"))
            if with_mask:
                scores += mask[j]
            higher = ntl.maximum(max, ntl.max(scores, 1))
            weights, decay = ntl.exp2(scores - higher[:, None]), ntl.exp2(max - higher)
            acc = acc * decay[:, None] + ntl.dot(weights.to(value[j].dtype), value[j])
            max, sum = higher, sum * decay + ntl.sum(weights, 1)
        acc /= sum[:, None]
        output[i] = acc


def attend_with_cache(query, key, value, new_key, key_slot, mask, output, with_mask):
    key_slot = new_key
    attend(query, key, value, mask, output, with_mask)


def attention_arrangement(
    query, key, value, new_key, key_slot, mask, output, with_mask, with_cache
):
    m, n = ninetoothed.block_size(), ninetoothed.block_size(upper_bound=16)

    def squeezed(view, middle):
        view.dtype = view.dtype.squeeze(middle)
        view.dtype.dtype = view.dtype.dtype.squeeze(0)
        return view

    group = query.shape[0] // key.shape[0]
    query, output = (
        squeezed(t.tile((1, m, -1)).tile((group, 1, 1)), (1, 2)) for t in (query, output)
    )
    key, value = (
        squeezed(t.tile((1, n, -1)).tile((1, -1, -1)).expand((-1, query.shape[1], -1)), (0, 2))
        for t in (key, value)
    )
    mask = squeezed(mask.tile((1, m, n)).tile((1, 1, -1)), (0, 1))
    cache = [t.tile((1, -1, -1)) for t in (new_key, key_slot)] if with_cache else []
    return query, key, value, *cache, mask, output, with_mask


def attention_kernel(with_cache):
    options = (None, None, {"constexpr": True, "upper_bound": 16})
    query, key, value, mask, output = (Tensor(3, shape_options=options) for _ in range(5))
    for tensor in (query, key, value, output):
        tensor.shape = (*tensor.shape[:-1], 16)
    tensors = query, key, value, Tensor(3), Tensor(3), mask, output, Tensor(0, constexpr=True)
    arrangement = functools.partial(attention_arrangement, with_cache=with_cache)
    return ninetoothed.make(arrangement, attend_with_cache if with_cache else attend, tensors)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("with_cache", "with_mask", "queries"), [(False, False, 1), (True, False, 1), (True, True, 35)]
)
def test_grouped_query_attention(backend, rng, with_cache, with_mask, queries):
    q, (k, v) = normal(rng, 4, queries, 16) / 4, normal(rng, 2, 2, 21, 16)
    allowed = rng.random((queries, 21)) < (0.7 if with_mask else 1)
    allowed[:, [0, -1]] = True
    mask = np.broadcast_to(np.where(allowed, 0, -np.inf).astype(np.float32), (4, queries, 21))
    weights = np.exp(q @ k.repeat(2, 0).swapaxes(1, 2)) * allowed
    expected = weights @ v.repeat(2, 0) / weights.sum(2, keepdims=True)
    out, newest = np.empty_like(q), k[:, -1:].copy()
    if with_cache:
        k[:, -1:] = 0
    kernel = attention_kernel(with_cache).configure(block0=16)
    with ninetoothed.check_writes():
        backend.run_once(kernel, q, k, v, *[newest, k[:, -1:]] * with_cache, mask, out, with_mask)
    np.testing.assert_array_equal(k[:, -1:], newest)
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_a_mask_that_differs_within_a_group_of_heads_is_refused(rng):
    q, k, mask = normal(rng, 4, 3, 16), normal(rng, 2, 5, 16), normal(rng, 4, 3, 5)
    kernel, out = attention_kernel(with_cache=False), np.empty_like(q)
    kernel(q, k, k, np.broadcast_to(mask[0], mask.shape), out, True)
    with pytest.raises(ninetoothed.Error, match="grids disagree"):
        kernel(q, k, k, mask, out, True)


def store_a_result(x, new, slot):
    slot = x


def store_a_sum(x, new, slot):
    slot = new + 1


def swap(x, new, slot):
    slot, new = new, slot


@pytest.mark.parametrize("application", [store_a_result, store_a_sum, swap])
def test_views_with_too_few_tiles_can_only_be_copied(application):
    tensors = Tensor(1), Tensor(1), Tensor(1)
    kernel = ninetoothed.make(functools.partial(flat, block_size=4), application, tensors)
    with pytest.raises(ninetoothed.Error, match="grids disagree"):
        kernel(np.ones(8), np.ones(4), np.ones(4))


def test_embedding_bags_through_the_source(backend, rng):
    def application(table, indices, bounds, output):
        total = ntl.zeros(output.shape, dtype=ntl.float32)
        bag = ntl.program_id(0)
        for position in range(bounds.source[bag], bounds.source[bag + 1]):
            total += table.source[indices.source[position], output.offsets(1)]
        output = total

    def arrangement(table, indices, bounds, output):
        return table, indices, bounds, output.tile((1, -1))

    kernel = ninetoothed.make(arrangement, application, [Tensor(rank) for rank in (2, 1, 1, 2)])
    table, indices, out = (
        normal(rng, 9, 20),
        np.array([8, 0, 3, 3, 5]),
        np.empty((3, 20), np.float32),
    )
    backend.run(kernel, table, indices, np.array([0, 2, 2, 5], np.int32), out)
    expected = [table[bag].sum(0) for bag in np.split(indices, [2, 2])]
    np.testing.assert_allclose(out, expected, atol=1e-6)
