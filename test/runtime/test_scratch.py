"""Scratch arrays, through which one grid passes values to a later one."""

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray


def test_in_the_interpreter_and_after_every_pass(backend):
    x, out = np.arange(15, dtype=np.float32).reshape(3, 5), np.zeros((3, 5), np.float32)
    with tw.check_writes():
        backend.run(kernels.through_scratch(), x, out)
    np.testing.assert_array_equal(out, x * x + 2 * x)


@pytest.mark.costly
@pytest.mark.parametrize("bulk_copies", [False, True])
def test_from_pytorchs_allocator(torch, device, bulk_copies):
    kernel = kernels.allocating(kernels.through_scratch()).configure(bulk_copies=bulk_copies)
    for shape in [(20, 40), (20, 40), (0, 40)]:
        x = torch.randint(9, shape, device=device).float()
        assert torch.equal(kernel(x), x * x + 2 * x)


def test_from_a_pool_of_our_own(mock):
    kernel, x = kernels.through_scratch(), np.full((3, 40), 3, np.float32)
    for out in np.zeros((2, 3, 40), np.float32):
        mock.calls.clear()
        kernel(CudaArray(x), CudaArray(out))
        assert (out == 15).all()
    work = ["cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuLaunchKernel", "cuMemFreeAsync"]
    assert [call for call in mock.calls if call in work or "Pool" in call] == work


@pytest.mark.costly
def test_with_tuning(torch, device):
    x = torch.full((20, 40), 3.0, device=device)
    kernel = tw.Kernel(kernels.through_scratch()._traces.source, max_candidates=2)
    kernel.configure(tuning="full")(x, out := torch.zeros_like(x))
    assert (out == 15).all()
    assert len(tw.tuning.results()[0].trials) == 2


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_under_capture(gpu, library):
    kernel, graph, stream = kernels.through_scratch(), gpu.cuda.CUDAGraph(), gpu.cuda.Stream()
    x, out = arrays = gpu.zeros(2, 20, 40, device="cuda")
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        arrays = cupy.asarray(arrays)
        with cupy.cuda.ExternalStream(stream.cuda_stream), gpu.cuda.graph(graph, stream=stream):
            kernel(arrays[0], arrays[1])
    else:
        with gpu.cuda.graph(graph, stream=stream):
            kernel(x, out)
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
        assert (out == value * value + 2 * value).all()
