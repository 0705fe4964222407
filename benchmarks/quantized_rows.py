"""The rows of quantised operands. Our kernels are those of the gallery."""

import torch
from rows import Row, device, gallery, random
from torch.nn import functional

BF16, F8, F32 = torch.bfloat16, torch.float8_e4m3fn, torch.float32
GROUP = 128


def repeated(x, count, size, axis):
    return x.repeat_interleave(count, axis).narrow(axis, 0, size)


def int4_inputs(m, k, n):
    codes = torch.randint(0, 16, (k, n), dtype=torch.uint8, device=device())
    scales = random(-(-k // GROUP), n, dtype=BF16, scale=0.02)
    dense = ((codes.float() - 8) * repeated(scales, GROUP, k, 0)).to(BF16)
    return random(m, k, dtype=BF16), codes[::2] | codes[1::2] << 4, scales, dense


def mxfp4_inputs(m, k, n):
    codes = torch.randint(0, 16, (n, k), dtype=torch.uint8, device=device())
    exponents = torch.randint(120, 124, (n, -(-k // 32)), dtype=torch.uint8, device=device())
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=device())
    dense = torch.cat([sizes, -sizes])[codes.int()] * repeated(2 ** (exponents - 127.0), 32, k, 1)
    return (
        random(m, k, dtype=BF16),
        codes[:, ::2] | codes[:, 1::2] << 4,
        exponents,
        dense.to(BF16).T,
    )


def weights(name, target, kernel, inputs, *sizes):
    """The peer multiplies the same weights, stored as bf16."""

    def ours(x, packed, scales, _):
        return getattr(gallery("quantized"), kernel)(x, packed, scales)

    def dense(x, *rest):
        return x @ rest[-1]

    def traffic(*arrays):
        return sum(array.nbytes for array in arrays[:3])

    options = {"operations": lambda m, k, n: 2 * m * k * n, "traffic": traffic, "precision": F32}
    return Row(name, target, sizes, inputs, ours, dense, {"eager/bf16": dense}, **options)


def fp8_inputs(m, k, n):
    groups, rows = -(-k // GROUP), -(-n // GROUP)
    scales = torch.rand(groups, m, device=device()).T, torch.rand(rows, groups, device=device())
    return random(m, k, dtype=F8), random(n, k, dtype=F8), *scales


def fp8_reference(x, w, x_scales, w_scales):
    n, k = w.shape
    w_scales = repeated(repeated(w_scales, GROUP, n, 0), GROUP, k, 1)
    return (x * repeated(x_scales, GROUP, k, 1)) @ (w * w_scales).T


def fp8_blocks(name, target, *sizes):
    def ours(*arrays):
        return gallery("quantized").fp8_blocks(*arrays, out_dtype=BF16)

    def peer(x, w, x_scales, w_scales):
        return torch._scaled_mm(x, w.T, x_scales, w_scales.T, out_dtype=BF16)

    options = {"operations": lambda m, k, n: 2 * m * k * n, "precision": F32}
    return Row(name, target, sizes, fp8_inputs, ours, fp8_reference, {"eager": peer}, **options)


def cache(name, dtype, *sizes):
    """The peer reads the same keys and values, stored as bf16."""

    def inputs(batch, heads, group, width, length):
        stored = (random(2, batch, heads, length, width, scale=20).clamp(-127, 127)).to(dtype)
        scales = 0.02 + 0.03 * torch.rand(2, batch, heads, length, device=device())
        dense = stored.to(BF16) * scales[..., None].to(BF16)
        lengths = torch.full((batch,), length, dtype=torch.int32, device=device())
        return random(batch, heads, group, width, dtype=BF16), *stored, *scales, lengths, *dense

    def ours(q, *rest):
        return gallery("serving").quantized_cache(q, *rest[:5], scale=q.shape[-1] ** -0.5)

    def reference(q, *rest):
        return (q @ rest[-2].mT * q.shape[-1] ** -0.5).softmax(-1) @ rest[-1]

    def peer(q, *rest):
        heads = q.flatten(1, 2)[:, :, None]
        found = functional.scaled_dot_product_attention(heads, *rest[-2:], enable_gqa=True)
        return found.view_as(q)

    options = {"traffic": lambda *arrays: sum(x.nbytes for x in arrays[:5]), "precision": F32}
    return Row(name, None, sizes, inputs, ours, reference, {"eager/bf16": peer}, **options)


ROWS = [
    weights("quantized/int4", 1.5, "int4_weights", int4_inputs, 16, 8192, 8192),
    weights("quantized/int4-one-token", None, "int4_weights", int4_inputs, 1, 4096, 14336),
    weights("quantized/int4-prefill", None, "int4_weights", int4_inputs, 2048, 4096, 4096),
    weights("quantized/mxfp4", None, "mxfp4_weights", mxfp4_inputs, 16, 8192, 8192),
    fp8_blocks("quantized/fp8-blocks", 0.9, 4096, 7168, 4096),
    fp8_blocks("quantized/fp8-blocks-128-tokens", None, 128, 7168, 4096),
    cache("quantized/fp8-cache", F8, 32, 8, 4, 128, 4096),
    cache("quantized/int8-cache", torch.int8, 32, 8, 4, 128, 4096),
]
