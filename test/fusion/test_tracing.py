"""What a fused function may do, and what it is told when it may not."""

import operator
from collections import namedtuple

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.graphs import launches, programs
from support.notation import FAMILIES, random_case
from tilewright import ein

BLOCK = tw.block_size()


@tw.jit
def double(x: tw.Tensor(1).tile((BLOCK,)), out: tw.Tensor(1).tile((BLOCK,))):
    out = 2 * x


@tw.kernel("b... m [k], b... [k] n -> b... m n")
def scaled_matmul(a, b, *, scale):
    return tl.dot(a, b) * scale


@pytest.fixture
def x(rng):
    return rng.standard_normal((4, 6), np.float32)


def test_arguments_and_results_nest(x):
    pair = namedtuple("pair", "low high")

    @tw.fuse
    def function(items, *, options):
        first, (second,) = items
        return {
            "pair": pair(first - options["gap"], first + second),
            "rest": [first.shape, None, first],
        }

    result = function([x, (2 * x,)], options={"gap": 1})
    np.testing.assert_array_equal(result["pair"].low, x - 1)
    np.testing.assert_array_equal(result["pair"].high, x + 2 * x)
    assert result["rest"][:2] == [(4, 6), None]
    assert result["rest"][2] is x


def test_floats_are_passed_at_run_time(backend, x):
    fused = tw.fuse(lambda x, rate: x * (1 - rate))
    for rate in (0.25, 0.5):
        np.testing.assert_array_equal(backend.call(fused, x, rate), x * (1 - rate))
    assert len(programs(fused)) == 1
    assert backend.call(tw.fuse(lambda x, rate: rate.to(tl.float64)), x, 0.1) == 0.1


KEYS = [np.s_[1], np.s_[::-1, 1::2], np.s_[..., None, -1], np.s_[2:2], np.s_[-1, 3]]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_items(backend, x, key):
    result = backend.call(tw.fuse(lambda x: x[key] + 1), x)
    assert result.shape == x[key].shape
    np.testing.assert_array_equal(result, x[key] + 1)


def test_indexing_by_arrays(backend, x):
    rows, columns = np.array([[3], [-1]]), np.array([0, 5, 2], np.int32)
    fused = tw.fuse(lambda x, i, j: ((x + 1)[i, j], x[:, j], x[2, None, j]))
    expected = (x + 1)[rows, columns], x[:, columns], x[2, None, columns]
    for pair in zip(backend.call(fused, x, rows, columns), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_an_index_out_of_range_is_an_error(x):
    with pytest.raises(tw.Error, match="out of range for an axis of size 4"):
        tw.fuse(lambda x, i: x[i])(x, np.array([4]))


def test_empty_arrays(backend):
    fused = tw.fuse(lambda a, b: (a @ b + 1, tl.sum(a, 1), a * 2))
    product, sums, doubled = backend.call(
        fused, *(np.ones(s, np.float32) for s in ((3, 0), (0, 2)))
    )
    np.testing.assert_array_equal(product, np.ones((3, 2)))
    np.testing.assert_array_equal(sums, np.zeros(3))
    assert doubled.shape == (3, 0)


def test_unsigned_types_and_casts(backend):
    x = np.array([0, 100, 200, 255], np.uint8)
    fused = tw.fuse(lambda x: (x // 3, tl.max(x), x.to(tl.float16), x > 100))
    expected = x // 3, x.max(), x.astype(np.float16), x > 100
    for pair in zip(backend.call(fused, x), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_whole_axis_kernel_joins_its_neighbours(backend, rng):
    a, b = rng.standard_normal((2, 3, 5, 5), np.float32)
    fused = tw.fuse(
        lambda a, b, scale: ein.id("b m n -> m (b n)", scaled_matmul(a, b, scale=scale)) + 1
    )
    assert len(launches(fused, a, b, 0.5)) == 1
    expected = (a @ b * 0.5).transpose(1, 0, 2).reshape(5, 15) + 1
    np.testing.assert_allclose(backend.call(fused, a, b, 0.5), expected, atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_random_expression_agrees_with_einx(name):
    einx, case = pytest.importorskip("einx"), random_case(name, 3)
    expected = getattr(einx, name)(case.description, *map(np.array, case.arrays), **case.keywords)
    fused = tw.fuse(lambda *arrays: getattr(ein, name)(case.description, *arrays, **case.keywords))
    result = fused(*map(np.asarray, case.arrays))
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_regrouping_flipping_and_splitting_are_views(backend, x):
    @tw.fuse
    def function(x):
        _, right = ein.id("a (b + c) -> a b, a c", ein.flip("a [b]", x * 2), b=2)
        return ein.sum("(a [k]) c -> c a", right, k=2)

    assert len(launches(function, x)) == 1
    expected = (x * 2)[:, ::-1][:, 2:].reshape(2, 2, 4).sum(1).T
    np.testing.assert_array_equal(backend.call(function, x), expected)


def test_other_kernels_stay_launches_of_their_own(backend, rng):
    pinned = scaled_matmul.configure(m=16)

    @tw.fuse
    def function(x, scale):
        out = tl.zeros_like(x[0])
        double(x[0] + 1, out)
        return ein.sort("a [b]", pinned(x, x.T, scale=scale * 2)), out - 1

    x = rng.standard_normal((4, 6), np.float32)
    names = [name.partition(".")[0] for name in launches(function, x, 0.25)]
    assert {"double", "scaled_matmul"} <= set(names)
    ordered, doubled = backend.call(function, x, 0.25)
    np.testing.assert_allclose(ordered, np.sort(x @ x.T * 0.5), atol=1e-5)
    np.testing.assert_array_equal(doubled, 2 * (x[0] + 1) - 1)


def test_a_kernel_writes_an_argument(backend):
    @tw.fuse
    def function(x, out):
        double(x, out)
        before = out[::-1] + 0.5
        double(out + 1, out)
        return before

    x, out = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    np.testing.assert_array_equal(backend.call(function, x, out), 2 * x[::-1] + 0.5)
    np.testing.assert_array_equal(out, 4 * x + 2)
    with pytest.raises(tw.Error, match="overlaps another"):
        function(x, x[::-1])


def test_fused_functions_call_each_other(x):
    inner = tw.fuse(lambda x: x * 2)
    outer = tw.fuse(lambda x: inner(inner(x) + 1))
    assert len(launches(outer, x)) == 1
    np.testing.assert_array_equal(outer(x), (x * 2 + 1) * 2)


def test_a_change_to_what_is_captured_is_seen(x):
    class Layer:
        def __init__(self):
            self.weight, self.activation = np.ones((6, 2), np.float32), abs

        @tw.fuse
        def __call__(self, x):
            return self.activation(x @ self.weight) + shift

    layer, shift = Layer(), 1
    np.testing.assert_allclose(layer(x), abs(x @ layer.weight) + 1, atol=1e-6)
    shift = 2
    np.testing.assert_allclose(layer(x), abs(x @ layer.weight) + 2, atol=1e-6)
    layer.weight[0] = 3
    np.testing.assert_allclose(layer(x), abs(x @ layer.weight) + 2, atol=1e-6)
    layer.weight, layer.activation = -layer.weight, lambda y: y
    np.testing.assert_allclose(layer(x), x @ layer.weight + 2, atol=1e-6)


def test_a_second_call_does_not_trace(x):
    fused = tw.fuse(lambda x: ein.sum("a [b]", tl.exp(x)))
    fused(x)
    (first,) = programs(fused)
    ein.max("[a] b", x)
    fused(x + 1)
    assert programs(fused) == [first]


def test_assertions(x):
    @tw.fuse
    def function(x):
        assert x.ndim == 2, "needs a matrix"
        tl.device_assert(x < 100, "too large")
        return x + 1

    np.testing.assert_array_equal(function(x), x + 1)
    with pytest.raises(AssertionError, match="needs a matrix"):
        function(x[0])
    with pytest.raises(tw.Error, match="too large"):
        function(x + 200)


FAULTS = {
    "missing a required argument: 'y'": lambda x, y: x,
    "too many positional arguments": lambda: 0,
    "cannot broadcast": lambda x: x + x.T,
    "known only at run time": lambda x: x if tl.sum(x) > 0 else -x,
    "indices must be integers": lambda x: x[x > 0],
    "cannot be fused": lambda x: tl.reduce(x, 0, lambda a, b: a + b),
    "only integers and slices": lambda x: operator.setitem(x, tl.arange(2), 0),
    "broadcast of an argument": lambda x: operator.iadd(tl.broadcast_to(x, (2, 4, 6)), 1),
    "help: use `tl.where`": lambda x: x if x > 0 else -x,
    "(?s)needs a loop.*ein.sort": lambda x: tl.sort(x),
    "(?s)cannot take the traced arrays.*tilewright.language": lambda x: np.exp(x),
    "cannot take the traced arrays": lambda x: np.sum(x),
    "NumPy cannot take": lambda x: np.where(x > 0, x, 0),
    "NumPy cannot take a": lambda x: np.asarray(x),
    "has no length": lambda x: len(tl.sum(x)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_shown_at_the_users_line(x, message):
    with pytest.raises(tw.Error, match=message) as caught:
        tw.fuse(FAULTS[message])(x)
    assert caught.value.spans[0].file == __file__


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (3, 3, 3), (2, 3, 4, 5)])
def test_transposes_are_numpys(rng, shape):
    x = rng.standard_normal(shape)
    np.testing.assert_array_equal(tw.fuse(lambda x: x.T)(x), x.T, strict=True)
    if x.ndim > 1:
        np.testing.assert_array_equal(tw.fuse(lambda x: x.mT)(x), x.swapaxes(-1, -2), strict=True)


def test_an_array_has_a_length(x):
    np.testing.assert_array_equal(tw.fuse(lambda x: x * len(x))(x), x * 4)


def test_a_users_own_type_error_is_left_alone(x):
    with pytest.raises(TypeError, match="has no len"):
        tw.fuse(lambda x: x * len(None))(x)


def test_no_gradient_is_cut():
    torch = pytest.importorskip("torch")
    x, fused = torch.randn(3, 4, requires_grad=True), tw.fuse(lambda x: x[:, ::-1].T * 2)
    for is_recorded in (False, True):
        (gradient,) = torch.autograd.grad(fused(x), x, x.T, create_graph=is_recorded)
        assert torch.equal(gradient, x.flip(1) * 2)
    with torch.no_grad():
        assert torch.equal(fused(x), x.flip(1).T * 2)


def test_augmented_assignments_change_arrays(backend, rng):
    def step(weight, momentum, gradient, rate):
        before, total = +weight, 0
        before *= 2
        momentum *= 0.5
        momentum += gradient
        weight -= rate * momentum
        total += gradient
        alias = total
        total += before
        return alias

    found = rng.standard_normal((3, 4, 5), np.float32)
    expected = found.copy()
    result = backend.call(tw.fuse(step), *found, 0.25)
    np.testing.assert_allclose(result, step(*expected, 0.25), atol=1e-6)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_update_that_would_be_lost_is_refused():
    with pytest.raises(tw.Error, match="cannot be updated in place"):
        tw.fuse(lambda x: operator.iadd(x, 0.5))(np.ones((2, 3), np.int32))


def test_a_parameter_whose_data_is_swapped_is_seen():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 3).requires_grad_(False)
    fused, x = tw.fuse(lambda x: x @ layer.weight.T), torch.eye(3)
    fused(x)
    layer.weight.data = torch.ones(3, 3)
    assert (fused(x) == 1).all()


def test_an_ellipsis_of_no_axes_parts_the_indices_around_it():
    x, picks = np.arange(24).reshape(2, 3, 4), np.array([2, 0])
    found = tw.fuse(lambda x, picks: x[:, picks, ..., picks])(x, picks)
    np.testing.assert_array_equal(found, x[:, picks, ..., picks])
