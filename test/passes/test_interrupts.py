"""Ctrl-C stays a `KeyboardInterrupt`, wherever MLIR is when it comes."""

import signal
import sys
from functools import partial

import numpy as np
import pytest

import tilewright as tw
from tilewright.core.mlir import ir
from tilewright.ir.context import mlir_context
from tilewright.passes.base import Pass
from tilewright.passes.manager import run_passes


@pytest.fixture(autouse=True)
def foreground():
    """A shell's background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def run_walking_pass(visit):
    class Walking(Pass):
        name = "walking"

        def run(self, module):
            module.walk(visit)

    run_passes(ir.Module.parse("module {}"), [Walking()])


def test_in_the_walk_of_a_pass():
    with mlir_context():
        with pytest.raises(KeyboardInterrupt):
            run_walking_pass(press_ctrl_c)
        with pytest.raises(SystemExit) as caught:
            run_walking_pass(lambda op: sys.exit(3))
        assert caught.value.code == 3
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            run_walking_pass(lambda op: 1 / 0)


def test_in_each_kind_of_callback_during_a_call():
    """The same kernel works afterwards."""

    def interrupt(name, frame, event, _):
        if event == "call" and frame.f_code.co_name == name:
            press_ctrl_c()

    x = np.ones((3, 5), np.float32)
    for name in ("visit", "verify_region_invariants", "get_effects"):
        kernel = tw.kernel("m [n] -> m")(lambda x: x.sum(1))
        sys.setprofile(partial(interrupt, name))
        try:
            with pytest.raises(KeyboardInterrupt):
                kernel.compile(x)
        finally:
            sys.setprofile(None)
        assert kernel(x).tolist() == [5] * 3
