"""PyTorch's tensors whose memory is not their elements: meta, negated, wrapped and freed."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import runtime_kernels as kernels
from tilewright import ein, ops


@pytest.fixture(params=["interpreter", "mock", "gpu"])
def device(request, torch):
    if request.param != "interpreter":
        request.getfixturevalue(request.param)
    return "cuda" if request.param == "gpu" else "cpu"


@pytest.fixture
def masked():
    @tw.kernel("n, n -> n")
    def masked(x, mask, *, has_mask: tl.constexpr):
        return tl.where(mask, x, 0) if has_mask else x + 1

    return masked


def test_a_meta_tensor_among_real_ones_is_refused(torch, device):
    x, meta = torch.ones(4, device=device), torch.ones(4, device="meta")
    calls = [
        lambda: ops.add(x, meta),
        lambda: ops.add(meta, x),
        lambda: ops.add(x, x, out=meta),
        lambda: ops.add(meta, meta, out=x),
        lambda: ops.add(np.ones(4, np.float32), meta),
        lambda: ein.dot("[n], [n] ->", x, meta),
        lambda: kernels.add()(x, meta, x),
    ]
    for call in calls:
        with pytest.raises(tw.Error, match="is on meta, but"):
            call()
    assert x.tolist() == [1] * 4


def test_a_meta_tensor_that_is_never_read_is_ignored(torch, device, masked):
    for value in (1.0, 2.0):
        x = torch.full((37,), value, device=device)
        mask = torch.empty(37, dtype=torch.bool, device="meta")
        assert masked(x, mask, has_mask=False).tolist() == [value + 1] * 37
        with pytest.raises(tw.Error, match="'mask' is on meta"):
            masked(x, mask, has_mask=True)


def test_a_meta_tensor_stands_for_no_bias(torch, device):
    def shift(bias, x, out, has_bias):
        out = x + bias if has_bias else x + 1

    def arrangement(bias, x, out, has_bias):
        return bias.tile((8,)), x.tile((8,)), out.tile((8,)), has_bias

    tensors = [*(tw.Tensor(1) for _ in range(3)), tw.Tensor(0, constexpr=True)]
    kernel = tw.make(arrangement, shift, tensors)
    for value in (1.0, 2.0):
        x, out = torch.full((2, 21), value, device=device)
        kernel(torch.empty(21, device="meta"), x, out, False)
        assert out.tolist() == [value + 1] * 21


@pytest.mark.costly
def test_a_graph_treats_meta_tensors_as_a_call_does(torch, masked):
    compiled = torch.compile(
        lambda x, mask, has_mask: masked(x, mask, has_mask=has_mask),
        fullgraph=True,
        backend="aot_eager",
    )
    x, mask = torch.ones(5), torch.empty(5, dtype=torch.bool, device="meta")
    assert compiled(x, mask, False).tolist() == [2] * 5
    with pytest.raises(tw.Error, match="'mask' is on meta"):
        compiled(x, mask, True)


@pytest.mark.costly
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, None],
        lambda x: x[:1, None],
        lambda x: x.as_strided((2, 3), (3, 1)),
        lambda x: x[:, None].expand(4, 3),
    ],
)
def test_no_plan_serves_a_negated_view(torch, device, view):
    twice = tw.kernel("m n -> m n")(lambda x: x + x)
    z = torch.complex(torch.ones(4), torch.ones(4)).to(device)
    twice(view(z.imag))
    with pytest.raises(tw.Error, match="resolve_neg"):
        twice(view(z.conj().imag))
    assert (twice(view(z.conj().imag).resolve_neg()) == -2).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_tracer_that_would_leave_a_kernel_out_is_refused(torch, device):
    from torch.fx.experimental.proxy_tensor import make_fx

    twice, x = tw.kernel("n -> n")(lambda x: x + x), torch.ones(4, device=device)
    twice(x)
    for trace in (torch.jit.trace, lambda function, x: make_fx(function)(x)):
        with pytest.raises(tw.Error, match="cannot record"):
            trace(lambda x: twice(x), x)
    assert twice(x).tolist() == [2] * 4


def test_no_plan_serves_a_tensor_without_memory(torch, device):
    square, out = kernels.square(block=8), torch.zeros(4, device=device)
    whole = torch.full((8,), 3.0, device=device)
    part = whole[4:]
    square(part, out)
    whole.untyped_storage().resize_(0)
    far = torch._efficientzerotensor(2**32 + 4, device=device)[-4:]
    for tensor in (part, torch._efficientzerotensor(8, device=device)[4:], far):
        with pytest.raises(tw.Error, match="no memory"):
            square(tensor, out)
    assert out.tolist() == [9] * 4


@pytest.mark.parametrize("part", [np.s_[:4], np.s_[4:]])
def test_a_subclass_that_wraps_a_tensor_is_refused(torch, device, part):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    square, out = kernels.square(block=8), torch.zeros(4, device=device)
    inner = torch.full((8,), 3.0, device=device)[part]
    for call in (lambda x: square(x, out), lambda x: square(out, x), tw.fuse(lambda x: x + 1)):
        with pytest.raises(tw.Error, match=r"no memory of its own(?s:.*)\.wait\(\)"):
            call(AsyncCollectiveTensor(inner))
    square(AsyncCollectiveTensor(inner).wait(), out)
    assert out.tolist() == [9] * 4


def test_a_fused_function_refuses_a_distributed_tensor(torch):
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        x = DTensor.from_local(torch.full((8,), 3.0), DeviceMesh("cpu", [0]), [Replicate()])[4:]
        with pytest.raises(tw.Error, match="to_local"):
            tw.fuse(ops.add)(x, x)
        assert ops.add(x, x).to_local().tolist() == [6] * 4
        assert ops.add(x.to_local(), x.full_tensor()).tolist() == [6] * 4
    finally:
        torch.distributed.destroy_process_group()


def test_a_subclass_with_memory_of_its_own_is_taken(torch, device):
    class Tagged(torch.Tensor):
        pass

    x, out = torch.full((8,), 3.0, device=device), torch.zeros(4, device=device)
    kernels.square(block=8)(x.as_subclass(Tagged)[4:], out)
    assert out.tolist() == [9] * 4
