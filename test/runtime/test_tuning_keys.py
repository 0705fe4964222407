"""A tuning file holds keys, so a call must keep the key that release 0.1.0 gave it."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime.passed import Passed
from tilewright.tuning.keys import tuning_key


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale):
    weights = tl.softmax(tl.dot(q, tl.trans(k)) * scale, axis=-1)
    return tl.dot(weights.to(v.dtype), v)


@tw.jit
def increment(x: tw.Tensor(1).tile((64,))):
    x += 1


def halves(*shape):
    return np.zeros(shape, np.float16)


PINS = {"repack": False, "splits": 1, "bulk_copies": True, "persistent": True, "band": 2}
SQUARES, VECTOR = (halves(64, 64), halves(64, 64)), np.zeros(100, np.float32)
CALLS = {
    "matmul": (matmul, (halves(300, 128), halves(128, 520)), {}),
    "strided": (matmul, (halves(33, 70).T, halves(33, 51)[:, 1:]), {}),
    "one row, and no depth": (matmul, (halves(1, 0), halves(0, 8)), {}),
    "all pinned": (matmul.configure(**PINS, stages=3, warps=8, n=32, m=64), SQUARES, {}),
    "limited": (matmul.configure(warps=(4, 8), stages=(3, 2), band=4), SQUARES, {}),
    "attention": (attention, [halves(2, 3, 100, 64)] * 3, {"scale": 0.125}),
    "one argument": (increment, (VECTOR,), {}),
}
RELEASED = json.loads((Path(__file__).parent / "stored" / "tuning-keys-v1.json").read_text())
"""Written by that release. Do not edit it."""


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_key(name):
    kernel, args, kwargs = CALLS[name]
    call = kernel._call(Passed.of(args, kwargs))
    assert tuning_key(call, kernel._choices, "NVIDIA H100 80GB HBM3", 132) == RELEASED[name]
