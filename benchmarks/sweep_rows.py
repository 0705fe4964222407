"""Seeded random sizes, to see whether the speed holds off the table."""

import math
import random

from dense_rows import attention, matmul, softmax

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


ROWS = [*sweep(any_matmul, 1), *sweep(any_softmax, 2), *sweep(any_attention, 3)]
