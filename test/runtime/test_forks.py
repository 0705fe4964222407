"""Processes that fork while Tilewright is at work, or after CUDA has started."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import mock_cuda
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from tilewright.backends.cuda import triton
from tilewright.compiler.kernels import Inlined
from tilewright.ir.context import mlir_context

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

NOT_INITIALIZED = 3


def in_a_child(function):
    """What `function` gives in a forked process, which must not hang."""
    processes = multiprocessing.get_context("fork")
    ours, theirs = processes.Pipe()
    (child := processes.Process(target=lambda: theirs.send(function()))).start()
    try:
        assert ours.poll(30), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


def incremented(kernel, wrap=np.asarray):
    kernel(wrap(x := np.zeros(3, np.float32)))
    return x.tolist()


def test_a_fork_while_another_thread_holds_the_compiler():
    is_holding, is_forking = threading.Event(), threading.Event()
    os.register_at_fork(before=is_forking.set)

    def hold():
        with mlir_context():
            is_holding.set()
            is_forking.wait(30)

    with ThreadPoolExecutor(1) as threads:
        threads.submit(hold)
        is_holding.wait(30)
        assert in_a_child(lambda: incremented(kernels.increment())) == [1] * 3
    assert incremented(kernels.increment()) == [1] * 3


@pytest.mark.parametrize("place", ["back end", "cached property"])
def test_a_child_finishes_what_a_thread_had_begun(mock, monkeypatch, place):
    parent, has_begun, may_end = os.getpid(), threading.Event(), threading.Event()

    def pausing(function):
        def paused(*args):
            if os.getpid() == parent:
                has_begun.set()
                may_end.wait(60)
            return function(*args)

        return paused

    if place == "back end":
        monkeypatch.setattr(triton, "compile_device", pausing(mock_cuda.compile_device))
    else:
        monkeypatch.setattr(Inlined.profile, "func", pausing(Inlined.profile.func))
    kernel = kernels.increment()
    with ThreadPoolExecutor(1) as threads:
        begun = threads.submit(incremented, kernel, CudaArray)
        has_begun.wait(30)
        try:
            assert in_a_child(lambda: incremented(kernel, CudaArray)) == [1] * 3
        finally:
            may_end.set()
    assert begun.result() == [1] * 3


@pytest.mark.parametrize("function", ["cuInit", "cuLaunchKernel"])
def test_a_driver_that_a_fork_has_spoilt_is_named(mock, function):
    mock.failures[function] = NOT_INITIALIZED
    with pytest.raises(tw.Error, match="forked") as caught:
        incremented(kernels.increment(), CudaArray)
    assert "spawn" in caught.value.remedy


FORKS_AFTER_CUDA = """
import os, sys, torch, tilewright as tw
from support import runtime_kernels as kernels

class OnlyCuda:
    def __init__(self, tensor):
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"stream": 1}

x, increment = torch.zeros(8, device="cuda"), kernels.increment()
arrays = x, OnlyCuda(x)
for has_launched in (False, True):
    if not os.fork():
        for array in arrays:
            try:
                increment(array)
            except Exception as error:
                print(isinstance(error, tw.Error) and "forked" in str(error) or repr(error))
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    for array in arrays:
        increment(array)
"""


def test_a_child_forked_after_cuda_started_is_told_so(gpu):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", FORKS_AFTER_CUDA]
    printed = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert printed.splitlines() == ["True"] * 4
