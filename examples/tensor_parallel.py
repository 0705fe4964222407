"""A tensor-parallel MLP on `DTensor`s. The kernels are those of one GPU.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py

Each rank takes a GPU, or the interpreter if there are too few. Run directly, it is a single rank.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tilewright as tw
import tilewright.language as tl


@tw.kernel("m [k], [k] n -> m n")
def up(x, weight):
    hidden = tl.dot(x, weight)
    return hidden * tl.sigmoid(hidden)


@tw.kernel("m [k], [k] n -> m n")
def down(hidden, weight):
    return tl.dot(hidden, weight)


has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
device = "cuda" if has_gpus else "cpu"
alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
dist.init_process_group("nccl" if has_gpus else "gloo", **alone)
mesh = init_device_mesh(device, (dist.get_world_size(),))

torch.manual_seed(0)
wholes = [torch.randn(shape).to(device) / 4 for shape in [(8, 16), (16, 64), (64, 16)]]
x, first, second = (
    distribute_tensor(whole, mesh, [placement]).requires_grad_()
    for whole, placement in zip(wholes, [Replicate(), Shard(1), Shard(0)], strict=True)
)

# Each rank computes its columns of the hidden layer, and from them a term of the result.
hidden = up(x, first)
result = down(hidden, second)
assert hidden.placements[0].is_shard(1)
assert result.placements[0].is_partial()
result.full_tensor().square().sum().backward()  # The forward's one all-reduce is here.

whole_x, whole_first, whole_second = (whole.requires_grad_() for whole in wholes)
(torch.nn.functional.silu(whole_x @ whole_first) @ whole_second).square().sum().backward()
for sharded, whole in zip((x, first, second), wholes, strict=True):
    torch.testing.assert_close(sharded.grad.full_tensor(), whole.grad, rtol=1e-3, atol=1e-4)
print(f"rank {dist.get_rank()} has the gradients of one process")
dist.destroy_process_group()
