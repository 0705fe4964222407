"""A new MLIR context takes over from time to time."""

import gc

import numpy as np
import pytest

import tilewright as tw
from tilewright.core.mlir import ir
from tilewright.ir import context


@pytest.fixture(autouse=True)
def _renew_at_every_use(monkeypatch):
    monkeypatch.setattr(context, "USES_OF_A_CONTEXT", 1)


def adding(number):
    with tw.Builder() as b:
        x = b.array("x", ["n"], tw.int32)
        x.store(x.load() + number)
    return b.kernel


@pytest.mark.costly
def test_kernels_outlive_the_context_that_they_were_made_in(backend):
    kernels, x = [adding(1), adding(2)], np.zeros(5, np.int32)
    for kernel in kernels:
        backend.run(kernel, x)
    assert x.tolist() == [3] * 5
    square = tw.kernel("n -> n")(lambda x: x * x)
    assert backend.run(square, x).tolist() == [9] * 5
    assert backend.call(tw.fuse(lambda x: (x + 1).sum()), x) == 20


@pytest.mark.uncompiled
def test_an_old_context_is_freed():
    def count():
        gc.collect()
        return ir.Context._get_live_count()

    before = count()
    for number in range(5):
        adding(number)(np.zeros(5, np.int32))
    assert count() <= before + 1
