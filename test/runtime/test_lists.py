"""Calls on lists of arrays."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from tilewright.backends.cuda.triton import tables

SHAPES = [(3, 4), (1100,), (), (0, 2), (2, 1, 3), (1,)]


@tw.kernel("n..., n... -> n..., n...")
def momentum(p, g, *, lr):
    return p - lr * g, 2 * g


@tw.kernel("b... [n], -> b...")
def scaled_sums(x, scale):
    return tl.sum(x) * scale


@pytest.fixture(params=["interpreter", "mock", "gpu"])
def make(request, torch):
    """Makes a list of tensors of small integers, in each place where a kernel can run."""
    if request.param != "interpreter":
        request.getfixturevalue(request.param)
    device = "cuda" if request.param == "gpu" else "cpu"
    return lambda shapes: [torch.randint(9, shape, device=device).float() for shape in shapes]


def assert_equal(found, expected):
    assert type(found) is list
    assert [(x.shape, x.tolist()) for x in found] == [(x.shape, x.tolist()) for x in expected]


def test_each_result_is_a_list(make):
    kernel = momentum.configure()
    for lr in (0.5, 0.25):  # The second call is native.
        p, g = make(SHAPES), make(SHAPES)
        stepped, doubled = kernel(p, g, lr=lr)
        assert_equal(stepped, [a - lr * b for a, b in zip(p, g, strict=True)])
        assert_equal(doubled, [2 * b for b in g])
    assert kernel([], [], lr=1.0) == ([], [])


def test_an_array_beside_lists_serves_every_position_and_sums_may_be_split(make):
    x, (scale,), out = make([(2, 70), (5,), (2, 2, 33)]), make([()]), make([(2,), (), (2, 2)])
    assert_equal(scaled_sums.configure(n=8, splits=3)(x, scale, out=out), out)
    assert_equal(out, [a.sum(-1) * scale for a in x])


def test_types_and_layouts_may_differ_and_an_output_may_overlap_its_input(make):
    p, g = make([(4, 6), (9,), (6,), (3, 5)]), make([(6, 4), (8,), (6,), (3, 5)])
    g[0], p[2], g[2] = g[0].T, p[2].half(), g[2].half()
    inputs, outputs = [p[0], p[1][1:], *p[2:]], [p[0], p[1][:-1], *p[2:]]
    expected = [a - b for a, b in zip(inputs, g, strict=True)]
    momentum(inputs, g, lr=1, out=(outputs, g))
    assert_equal(outputs, expected)


def test_any_kernel_takes_lists(make):
    x, y, out = (make([(5,), (300,)]) for _ in range(3))
    assert kernels.add()(x, y, out) is None
    assert_equal(out, [a + b for a, b in zip(x, y, strict=True)])


def test_it_is_one_native_launch_in_place(mock, torch, misses):
    kernel = momentum.configure()
    for lr in (0.5, 0.25, 2.0):
        p, g = ([torch.ones(shape) for shape in SHAPES] for _ in range(2))
        stepped, _ = kernel(p, g, lr=lr, out=(p, g))
        assert all(a is b and (a == 1 - lr).all() for a, b in zip(stepped, p, strict=True))
        assert [x._version for x in p] == [1] * len(p)
    assert (len(mock.launches), len(misses)) == (3, 1)
    with pytest.raises(tw.Error, match="which another position of the lists uses too"):
        kernel(p, g, lr=1.0, out=(p, g := [*g[:-1], g[1][:1]]))


def test_lists_that_outgrow_a_table_take_more_launches(mock, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 24)
    x, y, out = np.arange(54, dtype=np.float32).reshape(3, 6, 3)
    kernels.add()(*([CudaArray(row) for row in rows] for rows in (x, y, out)))
    np.testing.assert_array_equal(out, x + y)
    assert len(mock.launches) == 2


def test_gradients_flow_through_each_position(torch):
    @tw.kernel("n... -> n...")
    def square(x):
        return x * x

    square.backward(lambda dy, x: 2 * x * dy)
    x = [torch.ones(2), torch.full((3,), 3.0, requires_grad=True)]
    square(x)[1].sum().backward()
    assert x[1].grad.tolist() == [6, 6, 6]


def test_mistakes_are_refused_before_anything_is_written(make):
    p, g = make([(2,), (3,)]), make([(2,), (4,)])
    before = [x.clone() for x in p]
    with pytest.raises(tw.Error, match="must have one length, not 1 and 2"):
        momentum(p, g[:1], lr=1.0)
    with pytest.raises(tw.Error, match=r"at position 1 of the lists, .* 4"):
        momentum(p, g, lr=1.0, out=(p, g))
    with pytest.raises(tw.Error, match=r"writes 'out0' at position [01], which another"):
        momentum([p[0]] * 2, [g[0]] * 2, lr=1.0, out=([p[0]] * 2, make([(2,)] * 2)))
    assert_equal(p, before)


def test_programs_read_their_table_from_the_parameters_and_keep_wide_accesses():
    p = [tw.spec(shape, tw.float32) for shape in [(64, 64), (4096,)]]
    ptx = momentum.compile(p, p, lr=0.5).ptx
    assert ".b8 momentum_grid0_param_0[3072]" in ptx  # 64 rows of a start, 4 pointers and a size.
    assert "ld.global.v" in ptx
    assert ".local" not in ptx
