"""A rank of the tests of `torch.distributed`: `python -m support.ranks STORE RANK RANKS DEVICE`.

Every rank makes the same whole arrays, and checks its results against those of one process.
"""

import copy
import datetime
import math
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl
from support import transformed
from tilewright import ein, ops

R, P, S0, S1 = Replicate(), Partial(), Shard(0), Shard(1)
MATMUL = "m [k], [k] n -> m n"
matmul = tw.kernel(MATMUL)(lambda a, b: tl.dot(a, b))


@tw.kernel("m [n], m -> m")
def scaled_total(x, gain):
    return (tl.sum(x * tl.index("n"), 1) - tl.sum(x * x, 1)) * gain / tl.size("n")


@tw.kernel("m n -> m n")
def positions(x, *, n):
    return x * (tl.index("m")[:, None] * n + tl.index("n")) / tl.size("m")


def coordinates(x):
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def same(xp_formula):
    return lambda *args: xp_formula(torch, *args)


# Ours, its formula, each argument's shape and placement, the result's, and whether anything moves.
CASES = {
    "rows": (matmul, torch.mm, [((5, 4), S0), ((4, 3), R)], S0, False),
    "columns": (matmul, torch.mm, [((5, 4), R), ((4, 3), S1)], S1, False),
    "depth": (matmul, torch.mm, [((2, 5), S1), ((5, 3), S0)], P, False),
    "the smaller moves": (matmul, torch.mm, [((8, 4), S0), ((4, 2), S0)], S0, True),
    "a bias after the sum": (
        tw.kernel("m [k], [k] n, n -> m n")(lambda a, b, bias: tl.dot(a, b) + bias),
        lambda a, b, bias: a @ b + bias,
        [((2, 4), S1), ((4, 3), S0), ((3,), R)],
        R,
        True,
    ),
    "linear in sums": (
        scaled_total,
        lambda x, gain: (x * coordinates(x[0]) - x * x).sum(1) * gain / 7,
        [((3, 7), S1), ((3,), R)],
        P,
        False,
    ),
    "a product of sums": (
        tw.kernel("m [n] -> m")(lambda x: tl.sum(x, 1) * tl.sum(x * x, 1)),
        lambda x: x.sum(1) * (x * x).sum(1),
        [((3, 4), S1)],
        R,
        True,
    ),
    "mean": (lambda x: ein.mean("a [b]", x), lambda x: x.mean(1), [((3, 5), S1)], R, True),
    "sum": (lambda x: ein.sum("a [b]", x), lambda x: x.sum(1), [((3, 5), S1)], P, False),
    "flip": (lambda x: ein.flip("a [b]", x), lambda x: x.flip(1), [((3, 5), S1)], R, True),
    "a first element": (
        tw.kernel("b... [n] -> b... [n]")(lambda x: x - x[0]),
        lambda x: x - x[:, :1],
        [((3, 5), S1)],
        R,
        True,
    ),
    "a sum beside a piece": (
        tw.kernel("[n], m -> (1 + m)")(lambda x, y: (tl.sum(x), y)),
        lambda x, y: torch.cat([x.sum()[None], y]),
        [((5,), S0), ((3,), R)],
        R,
        True,
    ),
    "coordinates": (positions, lambda x: x * coordinates(x) / 3, [((3, 5), S1)], S1, False),
    "a tile's shape": (
        tw.kernel("m -> m")(lambda x: x * x.shape[0] + tl.arange(0, x.shape[0])),
        lambda x: x * 5 + coordinates(x),
        [((5,), S0)],
        R,
        True,
    ),
    "causal queries": (
        transformed.attention,
        same(transformed.attention_formula),
        [((2, 5, 2), S1), ((2, 5, 2), R), ((2, 5, 3), R)],
        S1,
        False,
    ),
    "a norm's batch": (
        lambda x, w: ops.rms_norm(x, 4, w, eps=0.5),
        same(transformed.norm_formula),
        [((2, 3, 4), S1), ((4,), R)],
        S1,
        False,
    ),
    "heads": (
        lambda x: ein.softmax("b (h [d])", x, h=4),
        lambda x: x.view(2, 4, 3).softmax(-1).view(2, 12),
        [((2, 12), S1)],
        S1,
        False,
    ),
    "heads that a shard would cut": (
        lambda x: ein.softmax("b (h [d])", x, h=3),
        lambda x: x.view(2, 3, 4).softmax(-1).view(2, 12),
        [((2, 12), S1)],
        R,
        True,
    ),
}


def check_case(mesh, ours, formula, arguments, expected=None, moves=None):
    """An argument's placement is a list if the mesh has several axes."""
    wholes = [torch.randn(shape).to(mesh.device_type).requires_grad_() for shape, _ in arguments]
    pairs = zip(wholes, arguments, strict=True)
    placed = [
        distribute_tensor(x.detach(), mesh, listed(at)).requires_grad_() for x, (_, at) in pairs
    ]
    with CommDebugMode() if expected else nullcontext() as communication:
        result = ours(*placed)
    if expected is not None and mesh.size() > 1:
        assert (list(result.placements), communication.get_total_counts() > 0) == (expected, moves)
    found, wanted = result.full_tensor(), formula(*wholes)
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    gradients = [x.full_tensor() for x in torch.autograd.grad(found.sin().sum(), placed)]
    wanted = list(torch.autograd.grad(wanted.sin().sum(), wholes))
    torch.testing.assert_close(gradients, wanted, rtol=1e-4, atol=1e-4)


def listed(placement):
    return placement if isinstance(placement, list) else [placement]


def check_rules(mesh):
    for name, (ours, formula, arguments, expected, moves) in CASES.items():
        try:
            check_case(mesh, ours, formula, arguments, [expected], moves)
        except Exception as error:
            error.add_note(f"in the case '{name}'")
            raise


def check_two_axes(device):
    mesh = init_device_mesh(device, (2, 2))
    check_case(mesh, matmul, torch.mm, [((3, 5), [S0, S1]), ((5, 2), [R, S0])], [S0, P], False)
    formula = CASES["coordinates"][1]
    check_case(mesh, positions, formula, [((3, 5), [S1, S1])], [S1, S1], False)
    check_case(mesh, positions, formula, [((3, 5), [S1, S0])], [S1, S0], False)


def check_chains_and_updates(mesh):
    def chain(
        dot,
    ):  # The second product takes a partial sum, and gives the first a partial gradient.
        return lambda a, b, c: dot(dot(a, b), c)

    check_case(mesh, chain(matmul), chain(torch.mm), [((2, 5), S1), ((5, 3), S0), ((3, 4), S1)])

    def multiply(x, y):
        transformed.product(x, y, out := torch.empty_like(x))
        return out

    check_case(mesh, multiply, lambda x, y: (3 * x - 2 * x.detach()) * y, [(5, S0), (5, R)])

    @tw.kernel("m, m, [c] ->")
    def add_by_label(x, label, total):
        tl.atomic_add(total[label], x)

    def sharded(values):
        return distribute_tensor(torch.tensor(values, device=mesh.device_type), mesh, [S0])

    x, total = sharded([1.0, 2, 4, 8, 16]), sharded([100.0, 200])
    add_by_label(x, sharded([1, 0, 0, 1, 1]), total)
    ein.add("a, a", x, x, out=x)
    assert (total.full_tensor().tolist(), x.full_tensor().sum().item()) == ([106, 225], 62)
    with pytest.raises(tw.Error, match="is no DTensor"):
        ein.add("a, a", x, x.full_tensor())


def check_what_a_backward_reads(mesh):
    check_case(mesh, lambda x: ops.silu(x * 1, inplace=True), functional.silu, [(3, S0)])
    x = distribute_tensor(torch.ones(4, device=mesh.device_type), mesh, [S0]).requires_grad_()
    result = ops.silu(y := x * 1)
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()

    both = tw.kernel("m -> m, m")(lambda x: (x, x))
    both.backward(lambda first, second: first + second)
    check_case(mesh, lambda x: both(x)[0], torch.clone, [(3, S0)])


def check_ops(mesh):
    check_case(
        mesh,
        *(partial(f.avg_pool1d, kernel_size=2) for f in (ops, functional)),
        [((1, 2, 4), Shard(2))],
    )
    classes = torch.tensor([2, 0, 1], device=mesh.device_type)
    ours = partial(ops.cross_entropy, target=distribute_tensor(classes, mesh, [S0]))
    check_case(mesh, ours, partial(functional.cross_entropy, target=classes), [((3, 4), S0)])

    x = distribute_tensor(torch.ones(2, 32, device=mesh.device_type), mesh, [R])
    ein.add("a b, a b", x, x, out=(terms := DTensor.from_local(x.to_local() * 0, mesh, [P])))
    assert terms.full_tensor().eq(2).all()
    with torch.random.fork_rng():
        torch.manual_seed(mesh.get_rank())
        for y in ops.dropout(x), ops.scaled_dot_product_attention(x.T, x.T, x.T, dropout_p=0.5):
            dist.broadcast(first := y.to_local().clone(), 0)
            assert torch.equal(y.to_local(), first)


class Block(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm, self.gain = norm, torch.nn.Parameter(torch.randn(4))
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.norm(self.linear(x).tanh(), self.gain)


def check_data_parallel(mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.nn.parallel import DistributedDataParallel

    ours = Block(transformed.norm).to(mesh.device_type)
    (alone := copy.deepcopy(ours)).norm = same(transformed.norm_formula)
    batches = torch.randn(mesh.size(), 3, 4).to(mesh.device_type)
    alone(batches).sin().mean().backward()
    for wrap in (DistributedDataParallel, lambda model: fully_shard(model, mesh=mesh)):
        model = wrap(copy.deepcopy(ours))
        torch.compile(model, backend="tilewright")(batches[mesh.get_rank()]).sin().mean().backward()
        for found, wanted in zip(model.parameters(), alone.parameters(), strict=True):
            gradient = found.grad.full_tensor() if isinstance(found, DTensor) else found.grad
            torch.testing.assert_close(gradient, wanted.grad, rtol=1e-4, atol=1e-5)


def check_collectives(mesh):
    from torch.distributed import _functional_collectives as collectives

    @torch.compile(backend="tilewright", fullgraph=True)
    def between(x):
        dist.all_reduce(y := x * 2)
        return collectives.all_gather_tensor(y.exp() + x, 0, mesh) - 1

    ranks = torch.arange(mesh.size(), device=mesh.device_type)[:, None] / 8
    wanted = math.exp(2 * ranks.sum().item()) + ranks - 1
    torch.testing.assert_close(between(ranks[mesh.get_rank()][None].clone()), wanted)

    def layer(dot):
        return lambda x, w: dot(x.tanh(), w).relu()

    compiled = torch.compile(layer(matmul), backend="tilewright", fullgraph=True)
    check_case(mesh, compiled, layer(torch.mm), [((2, 4), S1), ((4, 3), S0)])


def main(store, rank, ranks, device, *parts):
    torch.manual_seed(0)
    options = {"rank": int(rank), "world_size": int(ranks), "timeout": datetime.timedelta(0, 300)}
    dist.init_process_group("nccl" if device == "cuda" else "gloo", f"file://{store}", **options)
    mesh = init_device_mesh(device, (int(ranks),))
    if "kernels" in parts:
        check_rules(mesh)
        check_chains_and_updates(mesh)
        check_what_a_backward_reads(mesh)
        check_ops(mesh)
    if "two-axes" in parts:
        check_two_axes(device)
    if "backend" in parts:
        check_data_parallel(mesh)
        check_collectives(mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
