"""The rows of `tilewright.ops`. Arrays are f16 unless a row's name says otherwise."""

import math
from dataclasses import replace
from functools import partial

import torch
from rows import Row, compiled, device, in_torch, random
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tilewright import ops

SQUARE = 4096, 4096


def ninetoothed(name, *configs):
    """Baselines with fixed configs, because NineToothed's own search takes minutes for each row."""

    def call(config, *inputs):
        import ninetoothed_baselines

        return getattr(ninetoothed_baselines, name)(config, *inputs)

    return {f"ninetoothed/{'-'.join(map(str, c))}": partial(call, c) for c in configs}


def plain(name, target, sizes, inputs, function, more_baselines=(), **options):
    """A row whose `function` takes a library, ours or PyTorch's, and then the inputs."""

    def theirs(*arguments):
        return function(functional, *arguments)

    baselines = in_torch(theirs) | dict(more_baselines)
    return Row(name, target, sizes, inputs, partial(function, ops), theirs, baselines, **options)


def backward(row, name=None, operations=1.0):
    """The gradients of `row`, which take so many times its `operations`."""
    return replace(
        row,
        name=f"backward/{name or row.name}",
        target=None,
        baselines={k: f for k, f in row.baselines.items() if not k.startswith("ninetoothed")},
        operations=row.operations and (lambda *sizes: operations * row.operations(*sizes)),
        backward=True,
    )


def alike(count, dtype=torch.float16):
    return lambda *shape: tuple(random(*shape, dtype=dtype) for _ in range(count))


def with_vectors(count):
    return lambda m, n: (random(m, n), *(random(n) for _ in range(count)))


def softmax(name, target, sizes, more_baselines=(), dtype=torch.float16):
    inputs = alike(1, dtype)
    return plain(name, target, sizes, inputs, lambda f, x: f.softmax(x, -1), more_baselines)


def factors(*sizes, dtype=torch.float16):
    *batch, m, n, k = sizes
    return random(*batch, m, k, dtype=dtype), random(*batch, k, n, dtype=dtype, scale=k**-0.5)


def product_operations(*sizes):
    return 2 * math.prod(sizes)


def matmul(name, target, sizes, more_baselines=(), dtype=torch.float16):
    """torch.compile is no baseline of a bare product, for which it calls cuBLAS as eager does."""
    ours, theirs = (ops.mm, torch.mm) if len(sizes) == 3 else (ops.bmm, torch.bmm)
    inputs, baselines = partial(factors, dtype=dtype), {"eager": theirs, **dict(more_baselines)}
    return Row(name, target, sizes, inputs, ours, theirs, baselines, product_operations)


def layer(m, n, k):
    return random(m, k), random(n, k, scale=k**-0.5), random(n)


def linear_gelu(x, weight, bias):
    return functional.gelu(functional.linear(x, weight, bias))


def fp8_factors(m, n, k):
    a, b = (random(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    return a, b.T, *(torch.tensor(scale, device=device()) for scale in (0.5, k**-0.5))


def convolution(n, c, size, k, window):
    return random(n, c, size, size), random(k, c, window, window, scale=c**-0.5 / window)


def convolution_operations(n, c, size, k, window):
    return 2 * n * c * k * (window * (size - window + 1)) ** 2


def logits(rows, classes):
    targets = torch.randint(classes, (rows,), device=device())
    return random(rows, classes, dtype=torch.bfloat16, scale=3), targets


def attention(name, target, sizes, more_baselines=(), causal=False, dtype=torch.float16):
    """The sizes are the batch, the heads of queries and of keys, two lengths and a width."""
    options = {"is_causal": causal, "enable_gqa": sizes[1] != sizes[2]}
    reference = partial(functional.scaled_dot_product_attention, **options)

    def inputs(batch, heads, key_heads, m, n, width):
        k, v = alike(2, dtype)(batch, key_heads, n, width)
        return random(batch, heads, m, width, dtype=dtype), k, v

    def operations(batch, heads, _, m, n, width):
        return (2 if causal else 4) * batch * heads * m * n * width

    def through(backend, *arguments):
        with sdpa_kernel(backend):
            return reference(*arguments)

    baselines = {
        "eager/cudnn": partial(through, SDPBackend.CUDNN_ATTENTION),
        "eager/flash": partial(through, SDPBackend.FLASH_ATTENTION),
        **dict(more_baselines),
    }
    ours = partial(ops.scaled_dot_product_attention, **options)
    return Row(
        name, target, sizes, inputs, ours, reference, baselines, operations, precision=torch.float32
    )


# A config is the tile sizes, the warps and the stages.
BLOCKS = (1024, 4, 1), (4096, 8, 1)
WHOLE_ROWS = (4, 1), (8, 1)
LARGE_PRODUCT = ninetoothed("matmul", (128, 256, 64, 8, 3), (128, 128, 64, 4, 4))
SMALL_PRODUCT = ninetoothed("matmul", (64, 128, 64, 4, 4), (128, 128, 64, 8, 4))
THIN_PRODUCT = ninetoothed("matmul", (16, 32, 256, 4, 4), (16, 64, 128, 4, 6))
FLASH = ninetoothed("attention", (128, 64, 4, 3), (128, 64, 8, 3), (128, 128, 8, 3))
LONG = 4, 32, 32, 4096, 4096, 128

FORWARD = [
    Row(
        "add",
        0.98,
        SQUARE,
        alike(2),
        ops.add,
        torch.add,
        in_torch(lambda x, y: x + y) | ninetoothed("add", *BLOCKS),
    ),
    plain("silu", 0.98, SQUARE, alike(1), lambda f, x: f.silu(x), ninetoothed("silu", *BLOCKS)),
    softmax("softmax/4096", 0.98, SQUARE, ninetoothed("softmax", *WHOLE_ROWS)),
    softmax("softmax/131072", 1.1, (1024, 131072)),
    softmax("softmax/bf16", None, SQUARE, dtype=torch.bfloat16),
    plain(
        "rms_norm",
        0.98,
        SQUARE,
        with_vectors(1),
        lambda f, x, weight: f.rms_norm(x, weight.shape, weight, 1e-6),
        ninetoothed("rms_norm", *WHOLE_ROWS),
    ),
    plain(
        "layer_norm",
        None,
        SQUARE,
        with_vectors(2),
        lambda f, x, weight, bias: f.layer_norm(x, weight.shape, weight, bias),
    ),
    Row(
        "column_sums",
        1.1,
        (16384, 4096),
        alike(1),
        lambda x: ops.sum(x, 0),
        lambda x: x.sum(0),
        in_torch(lambda x: x.sum(0)),
    ),
    plain("cross_entropy", None, (4096, 32000), logits, lambda f, x, y: f.cross_entropy(x, y)),
    matmul("matmul/4096", 0.98, (4096,) * 3, LARGE_PRODUCT),
    matmul("matmul/8192", 0.98, (8192,) * 3, LARGE_PRODUCT),
    matmul("matmul/batched", 0.98, (4, 2048, 2048, 2048)),
    matmul("matmul/8192x8192x512", 1.0, (8192, 8192, 512), LARGE_PRODUCT),
    matmul("matmul/1000x1496x776", 0.9, (1000, 1496, 776), SMALL_PRODUCT),
    matmul("matmul/16x4096x4096", 1.0, (16, 4096, 4096), THIN_PRODUCT),
    matmul("matmul/1x14336x4096", 1.0, (1, 14336, 4096), THIN_PRODUCT),
    matmul("matmul/4095x4097x4099", 2.0, (4095, 4097, 4099), SMALL_PRODUCT),
    matmul("matmul/bf16", None, (4096,) * 3, dtype=torch.bfloat16),
    Row(
        "matmul/fp8",
        None,
        (4096,) * 3,
        fp8_factors,
        partial(ops.scaled_mm, out_dtype=torch.bfloat16),
        lambda a, b, scale_a, scale_b: a @ b * scale_a * scale_b,
        {"eager": partial(torch._scaled_mm, out_dtype=torch.bfloat16)},
        product_operations,
    ),
    Row(
        "linear_gelu",
        1.0,
        (4096,) * 3,
        layer,
        partial(ops.linear, activation="gelu"),
        linear_gelu,
        {"eager": linear_gelu, "compile": compiled(linear_gelu)},
        product_operations,
    ),
    Row(
        "conv2d",
        0.8,
        (4, 512, 14, 512, 3),
        convolution,
        ops.conv2d,
        functional.conv2d,
        {"eager": functional.conv2d}
        | ninetoothed("conv2d", (64, 32, 64, 4, 4), (64, 64, 64, 4, 4), (32, 64, 128, 4, 3)),
        convolution_operations,
    ),
    attention("attention/64", 0.95, (4, 48, 48, 1024, 1024, 64), FLASH),
    attention("attention/128", 1.08, LONG, FLASH),
    attention("attention/128-causal", 1.08, LONG, causal=True),
    attention("attention/bf16", None, (4, 48, 48, 1024, 1024, 64), dtype=torch.bfloat16),
    attention("attention/one-query", None, (4, 32, 8, 1, 16384, 128)),
]
_BY_NAME = {row.name: row for row in FORWARD}

ROWS = [
    *FORWARD,
    *(backward(_BY_NAME[name]) for name in ("silu", "rms_norm", "layer_norm", "cross_entropy")),
    backward(_BY_NAME["softmax/4096"], "softmax"),
    backward(_BY_NAME["matmul/4096"], "matmul", operations=2),
    backward(_BY_NAME["attention/64"], operations=2.5),
    backward(_BY_NAME["attention/128-causal"], operations=2.5),
]
