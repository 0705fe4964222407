"""Time attention in each of its spellings, and other reductions that share one pass.

python benchmarks/spellings.py
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import timing
import torch

import tilewright as tw
import tilewright.language as tl

sys.path.append(str(Path(__file__).parents[1] / "test" / "support"))
import attentions

ATTENTION = "b... m [d], b... [n d], b... [n e] -> b... m [e]"
SHAPES = (4, 32, 4096, 128), (4, 48, 1024, 64)
BODIES = attentions.PLAIN + attentions.WITH_A_SINK
ROWS = {
    "var": (lambda x: tl.var(x), lambda x: x.var(-1, correction=0)),
    "argmax": (lambda x: tl.argmax(x), lambda x: x.argmax(-1)),
    "logsumexp": (lambda x: tl.logsumexp(x), lambda x: x.logsumexp(-1)),
    "sum": (lambda x: tl.sum(x), lambda x: x.sum(-1)),
}
ROW_SHAPES = (4, 2**23), (128, 2**18), (1024, 50_257)


def attention(body):
    return tw.kernel(ATTENTION)(body).configure(tuning="off")


def compile_attention(body, shape):
    x = tw.spec(shape, "float16")
    return attention(body).compile(x, x, x, scale=0.1).spills


def time_attention(shape):
    q, k, v = torch.randn(3, *shape, device="cuda", dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=0.1)
    calls = {body.__name__: partial(attention(body), q, k, v, scale=0.1) for body in BODIES}
    calls["negative scale"] = partial(attention(attentions.readme), -q, k, v, scale=-0.1)
    for call in calls.values():
        torch.testing.assert_close(call(), expected, atol=2e-2, rtol=2e-2)
    times = {name: found["us"] for name, found in timing.in_turns(calls).items()}
    print(f"attention {shape}")
    for name, us in times.items():
        print(f"  {name:24}{us:8.1f} us  {us / times['readme']:.3f}")


def time_rows(shape):
    x, calls = torch.randn(shape, device="cuda"), {}
    for name, (body, eager) in ROWS.items():
        ours = tw.kernel("b... [n] -> b...")(body)
        torch.testing.assert_close(ours(x), eager(x), atol=2e-2, rtol=1e-4)
        calls |= {name: partial(ours, x), f"{name}/eager": partial(eager, x)}
    times = timing.in_turns(calls)
    print(
        f"rows {shape}:", *(f"{name} {found['us']:.1f}" for name, found in times.items()), sep="  "
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("fork")) as pool:
        jobs = [pool.submit(compile_attention, body, shape) for shape in SHAPES for body in BODIES]
        print("the most bytes of spills:", max(job.result() for job in jobs))
    print(torch.cuda.get_device_name())
    for shape in SHAPES:
        time_attention(shape)
    for shape in ROW_SHAPES:
        time_rows(shape)
