"""Attention and a norm under `jax.jit`, beside XLA, cuDNN and the Pallas kernels that JAX ships.

Each result is checked against the formula in f32. Then the contenders take turns, each with a run
of calls that the host queues ahead of the GPU. A time is the median, in microseconds for a call.
"""

import argparse
import fnmatch
import math
import statistics
import time
from functools import partial

import jax
import jax.numpy as jnp

import tilewright as tw
import tilewright.language as tl

ROUNDS, CALLS = 7, 10


@tw.kernel("b... m h... [d], b... [n] h... [d], b... [n] h... [e] -> b... m h... [e]")
def attention(q, k, v, *, scale, causal):
    """In JAX's layout, which has the heads inside the positions."""
    scores = tl.dot(q, tl.trans(k)) * scale
    if causal:
        scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel("b... [d], [d], [d] -> b... [d]")
def rms_norm(x, weight, bias):
    x = x.to(tl.float32)
    return x * tl.rsqrt(tl.mean(x * x) + 1e-5) * weight + bias


def attention_row(shape, causal):
    scale, interpret = shape[-1] ** -0.5, jax.default_backend() == "cpu"
    library = partial(jax.nn.dot_product_attention, is_causal=causal)

    def pallas_triton(q, k, v):
        from jax.experimental.pallas.ops.gpu import attention

        return attention.mha(q, k, v, None, scale, causal, interpret=interpret)

    def pallas_mosaic(q, k, v):
        from jax.experimental.pallas.ops.gpu import attention_mgpu

        blocks = dict.fromkeys(["block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq"], 64)
        config = attention_mgpu.TuningConfig(64, 128, 2, causal=causal, **blocks)
        return attention_mgpu.attention(q * scale, k, v, config)  # It takes no scale.

    return [shape] * 3, {
        "tilewright": partial(attention, scale=scale, causal=causal, h=shape[2:3]),
        "xla": partial(library, implementation="xla"),
        "cudnn": partial(library, implementation="cudnn"),
        "pallas/triton": pallas_triton,
        "pallas/mosaic": pallas_mosaic,
    }


def norm_row(shape):
    def xla(x, weight, bias):
        wide = x.astype(jnp.float32)
        scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)
        return (wide * scale * weight + bias).astype(x.dtype)

    def pallas(x, weight, bias):
        from jax.experimental.pallas.ops.gpu import rms_norm

        return rms_norm.rms_norm(x, weight, bias, interpret=jax.default_backend() == "cpu")

    contenders = {"tilewright": rms_norm, "xla": xla, "pallas/triton": pallas}
    return [shape, shape[-1:], shape[-1:]], contenders


def rows(tiny):
    def sized(*shape):
        return (1, 16, 2, 16)[-len(shape) :] if tiny else shape

    return {
        "attention/64": attention_row(sized(4, 2048, 16, 64), False),
        "attention/128-causal": attention_row(sized(2, 4096, 16, 128), True),
        "rms_norm": norm_row(sized(8, 4096, 4096)),
    }


def with_gradients(function):
    def both(*arrays):
        result, pullback = jax.vjp(function, *arrays[:-1])
        return result, *pullback(arrays[-1])

    return both


def prepared(function, arrays, expected):
    """The compiled function, once its results are right."""
    jitted = jax.jit(function)
    for found, wanted in zip(jax.tree.leaves(jitted(*arrays)), expected, strict=True):
        if not jnp.abs(found - wanted).max() <= 0.03 * jnp.abs(wanted).max():
            raise ArithmeticError("its result is wrong")
    return partial(jitted, *arrays)


def in_turns(calls, rounds):
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            jax.block_until_ready(call())
            start = time.perf_counter()
            for _ in range(CALLS):
                result = call()
            jax.block_until_ready(result)
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    return {name: statistics.median(own) for name, own in times.items()}


def measure(name, shapes, contenders, rounds):
    keys = jax.random.split(jax.random.key(0), len(shapes))
    arrays = [jax.random.normal(*pair, jnp.float16) for pair in zip(keys, shapes, strict=True)]
    wide = (array.astype(jnp.float32) for array in arrays)
    expected, calls = jax.tree.leaves(jax.jit(contenders["xla"])(*wide)), {}
    for who, function in contenders.items():
        try:
            calls[who] = prepared(function, arrays, expected)
        except Exception as error:
            if who == "tilewright":
                raise
            print(f"{name}: no {who}: {str(error).partition(chr(10))[0][:100]}")
    times = in_turns(calls, rounds)
    ours = times.pop("tilewright")
    others = ", ".join(f"{who} {times[who]:.0f}" for who in sorted(times, key=times.get))
    print(f"| {name} | {ours:.0f} | {min(times.values()) / ours:.2f} | {others} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the rows to run")
    parser.add_argument("--tiny", action="store_true", help="sizes that a CPU can check")
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    print("| row | ours | ratio | baselines |\n| --- | --- | --- | --- |")
    for name, (shapes, contenders) in rows(options.tiny).items():
        trained = {who: with_gradients(function) for who, function in contenders.items()}
        kinds = {name: (shapes, contenders), f"{name}/gradients": ([*shapes, shapes[0]], trained)}
        for own, row in kinds.items():
            if any(fnmatch.fnmatch(own, pattern) for pattern in options.patterns):
                measure(own, *row, rounds=1 if options.tiny else ROUNDS)


if __name__ == "__main__":
    main()
