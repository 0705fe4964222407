"""Random numbers under `torch.compile`. Each bound is about five standard deviations."""

import pytest
import torch

from support.torch_backend import compiled, fresh_device
from tilewright import pytorch

F = torch.nn.functional
pytestmark = pytest.mark.costly
COUNT = 20_001


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def test_distributions(device):
    def function(x):
        return (
            *(torch.rand_like(x), torch.rand_like(x), torch.rand_like(x, dtype=torch.bfloat16)),
            torch.randn_like(x, dtype=torch.float64),
            torch.randint(-2, 3, x.shape, device=device),
            torch.empty_like(x).bernoulli_(0.3),
            torch.randperm(100, device=device),
        )

    first, second, narrow, normal, integers, coins, order = compiled(function)(
        torch.empty(COUNT, device=device)
    )
    assert not pytorch.reports()[-1].in_pytorch
    for uniform in (first, second, narrow.float()):
        assert 0 <= uniform.min() <= uniform.max() < 1
        assert (uniform.histc(10, 0, 1) / COUNT - 0.1).abs().max() < 0.015
    others = torch.stack([first, second, *(first.roll(shift) for shift in (1, 2, 4))])
    assert others.corrcoef()[0, 1:].abs().max() < 0.04
    moments = [(normal**power).mean().item() for power in (1, 2, 4)]
    assert moments == [pytest.approx(n, abs=d) for n, d in ((0, 0.04), (1, 0.05), (3, 0.35))]
    assert ((integers + 2).bincount() / COUNT).tolist() == pytest.approx([0.2] * 5, abs=0.015)
    assert coins.mean().item() == pytest.approx(0.3, abs=0.017)
    assert sorted(order.tolist()) == [*range(100)] != order.tolist()


def test_dropout_follows_the_seed_and_its_gradient_the_mask(device):
    function = compiled(lambda x: F.dropout(x.t() + 1, 0.2), dynamic=True)
    for shape in ((99, 101), (75, 130)):
        x = torch.zeros(shape, device=device, requires_grad=True)
        torch.manual_seed(3)
        y = function(x)
        assert y.unique().tolist() == [0, 1.25]
        assert y.mean().item() == pytest.approx(1, abs=0.025)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y.t())
        assert not torch.equal(function(x), y)
        torch.manual_seed(3)
        assert torch.equal(function(x), y)
    assert [(r.name, r.in_pytorch) for r in pytorch.reports()[-2:]] == [
        ("forward", {}),
        ("backward", {}),
    ]


def test_a_checkpoint_draws_the_same_mask_again(device):
    def function(x):
        return torch.utils.checkpoint.checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(64, device=device, requires_grad=True)
    y = compiled(function)(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_each_replay_of_a_cuda_graph_draws_anew(gpu):
    torch.compiler.reset()
    function, x = compiled(lambda x: F.dropout(x + 1)), torch.zeros(4096, device="cuda")
    function(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = function(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert first.unique().tolist() == [0, 2]
    assert not torch.equal(first, y)
