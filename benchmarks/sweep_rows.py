"""Seeded random sizes and those of transformers, to see whether the speed holds off the table."""

import math
import random

import torch
from dense_rows import attention, factors, matmul, product_operations, softmax
from rows import Row

from tilewright import ops

COUNT = 20


def between(rng, low, high, multiple=1):
    """A size whose logarithm is uniform."""
    return multiple * round(math.exp(rng.uniform(math.log(low), math.log(high))) / multiple)


def label(sizes):
    return "x".join(map(str, sizes))


def any_matmul(rng):
    """A quarter of them have rows that are not aligned."""
    multiple = rng.choice((1, 8, 8, 64))
    sizes = tuple(between(rng, 256, 8192, multiple) for _ in range(3))
    return matmul(f"sweep/matmul/{label(sizes)}", None, sizes)


def any_softmax(rng):
    width = between(rng, 128, 131072, rng.choice((1, 8, 8, 64)))
    sizes = between(rng, 2**22, 2**26) // width, width
    return softmax(f"sweep/softmax/{label(sizes)}", None, sizes)


def any_attention(rng):
    batch, heads, length = rng.choice((1, 2, 4)), rng.choice((8, 16, 32)), between(rng, 256, 4096)
    width, causal = rng.choice((64, 128)), rng.random() < 0.5
    name = f"sweep/attention/{label((batch, heads, length, width))}{'-causal' * causal}"
    return attention(name, None, (batch, heads, heads, length, length, width), causal=causal)


def sweep(make, seed):
    rng = random.Random(seed)
    return [make(rng) for _ in range(COUNT)]


def product(group, sizes, *, transposed):
    """With one factor stored by columns: 1 for a layer, and 0 for the gradient of its weight."""

    def inputs(*sizes):
        return tuple(
            x.T.contiguous().T if i == transposed else x for i, x in enumerate(factors(*sizes))
        )

    name, baselines = f"sweep/{group}/{label(sizes)}", {"eager": torch.mm}
    return Row(name, None, sizes, inputs, ops.mm, torch.mm, baselines, product_operations)


def heads(group, batch, queries, keys, length, width, causal):
    name = f"sweep/{group}/{label((batch, queries, keys, length, width))}{'-causal' * causal}"
    return attention(name, None, (batch, queries, keys, length, length, width), causal=causal)


LAYERS = (2304, 768), (768, 3072), (4096, 4096), (14336, 4096), (4096, 11008)
"""The outputs and the inputs of some layers of GPT-2 and of Llama."""

ROWS = [
    *sweep(any_matmul, 1),
    *sweep(any_softmax, 2),
    *sweep(any_attention, 3),
    *(
        product("layers", (m, n, k), transposed=1)
        for n, k in LAYERS
        for m in (64, 512, 2048, 16384)
    ),
    *(product("weight-gradients", (n, k, 8192), transposed=0) for n, k in LAYERS),
    *(product("shallow", sizes, transposed=1) for sizes in ((8192, 8192, 512), (16384, 3072, 768))),
    *(
        heads("width-128", 16384 // length, 32, keys, length, 128, causal)
        for length, keys in ((1024, 32), (2048, 8), (8192, 8))
        for causal in (False, True)
    ),
    *(
        heads("other-widths", 4, 16, 16, 4096, width, causal)
        for width in (64, 72, 96, 256)
        for causal in (False, True)
    ),
]
