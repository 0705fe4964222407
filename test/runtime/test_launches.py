"""Calls that reach a driver: the mock's, and NVIDIA's where there is a GPU."""

import copy
import enum
import gc
import weakref

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from support.libraries import OnlyDlpack
from support.mock_cuda import MULTIPROCESSORS, CudaArray
from tilewright.backends.cuda import driver
from tilewright.backends.cuda.triton import Binary
from tilewright.compiler import variants


def test_a_call_like_an_earlier_one_stays_native(torch, device, misses):
    add = kernels.add()
    tensors = [torch.randn(3, 128, device=device) for _ in range(4)]
    for x, y, out in tensors:
        add(x, y, out)
    for x, y, out in tensors:
        assert torch.equal(out, x + y)
    assert len(misses) == 1


@pytest.mark.costly
def test_no_plan_serves_arrays_of_another_layout(torch, device):
    add = kernels.add(block=64)
    base = torch.randn(2, 512, device=device)
    for part in [np.s_[:128], np.s_[1:129], np.s_[:256:2], np.s_[:127], np.s_[:1], np.s_[:0]] * 2:
        for dtype in (torch.float32, torch.float16):
            x, y = base.to(dtype)[:, part]
            out = torch.zeros(512, dtype=dtype, device=device)
            expected = out.clone()
            expected[part] = x + y
            add(x, y, out[part])
            assert torch.equal(out, expected)


@pytest.mark.costly
def test_sizes_up_to_a_thousand_need_few_variants(mock, lowerings):
    mock.run = lambda launch: None
    add, memory = kernels.add(), np.zeros((3, 1024), np.float32)
    for size in [*range(1, 20), *range(20, 1001, 49)]:
        add(*(CudaArray(row[:size]) for row in memory))
    assert len(lowerings) <= 5


class Three(enum.IntEnum):
    THREE = 3


def test_scalars_are_handed_on_exactly(torch, device, misses):
    scale = kernels.scale(block=32)
    ones = torch.ones(5, dtype=torch.int64, device=device)
    out = torch.empty_like(ones)
    for factor in (0, 1, 2**31, 2**40, -(2**63)):
        scale(ones, out, factor)
        assert out.tolist() == [factor] * 5
    assert len(misses) == 1
    for factor in (True, np.int8(-7), Three.THREE) * 2:
        scale(ones, out, factor=factor)
        assert out.tolist() == [factor] * 5
    ones, out = ones.double(), out.double()
    for factor in (0.1, 1e300, float("inf"), np.float32(0.5)):
        scale(ones, out, factor)
        assert out.tolist() == [factor] * 5


def test_an_integer_too_large_for_its_parameter_is_refused(torch, device):
    scale, x = kernels.scale(block=32), torch.ones(5, dtype=torch.int64, device=device)
    scale(x, x, 2)
    with pytest.raises(tw.Error):
        scale(x, x, 2**64)
    assert x.tolist() == [2] * 5


def test_results_are_allocated_afresh(torch, device, misses):
    square = kernels.allocating(kernels.square())
    first, second = (square(torch.full((40,), x, device=device)) for x in (2.0, 3.0))
    assert (first.tolist(), second.tolist(), len(misses)) == ([4.0] * 40, [9.0] * 40, 1)


def test_descriptors_follow_their_arrays(torch, device):
    matmul = kernels.matmul().configure(bulk_copies=True, persistent=True)
    for transposed in (False, False, True):
        a = torch.randint(-3, 4, (72, 40), device=device).half()
        b = torch.randint(-3, 4, (40, 40), device=device).half()
        b, c = b.T if transposed else b, torch.empty(72, 40, device=device)
        matmul(a, b, c)
        assert torch.equal(c, a.float() @ b.float())


@pytest.mark.costly
@pytest.mark.parametrize("warps", [4, 8], ids=["alternating", "two groups"])
def test_a_specialised_kernel_stays_native(torch, device, hopper, misses, warps):
    matmul = kernels.specialized_matmul(warps)
    for _ in range(2):
        a, b = (torch.randint(-3, 4, (n, 72), device=device).half() for n in (600, 72))
        assert torch.equal(matmul(a, b), (a.float() @ b.float()).half())
    assert len(misses) == 1


def test_a_specialised_kernel_is_captured_and_replayed(torch, device, hopper, request):
    matmul = kernels.specialized_matmul(8)
    a, b = torch.zeros(2, 136, 136, dtype=torch.half, device=device)
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            product = matmul(a, b)
        work = [graph.replay]
    else:
        request.getfixturevalue("mock").graph = work = []
        product = matmul(a, b)
    for value in (2, 3):
        a.fill_(value), b.fill_(1)
        (replay,) = work
        replay()
        assert (product == 136 * value).all()


def test_descriptors_are_encoded_once_for_an_address(mock):
    matmul = kernels.matmul().configure(bulk_copies=True, persistent=True)
    arrays = [CudaArray(np.ones((96, 96), np.float16)) for _ in range(3)]
    for _ in range(2):
        matmul(*arrays)
    encoded = len(mock.maps)
    matmul(*arrays)
    assert 0 < encoded == len(mock.maps)
    assert mock.launches[-1].programs % MULTIPROCESSORS == 0
    assert (arrays[2].host == 96).all()


@pytest.mark.parametrize("shape", [(70000, 2), (2, 70000)])
def test_70000_tiles_along_each_axis(gpu, shape):
    x = gpu.ones(shape, device="cuda")
    out = gpu.zeros_like(x)
    kernels.add_matrices(block=1)(x, x, out)
    assert (out == 2).all()


def test_a_grid_past_the_limit_becomes_a_loop(torch, device, monkeypatch, lowerings):
    monkeypatch.setattr(variants, "MAX_PROGRAMS", 100)
    x = torch.ones(32 * 101, device=device)
    kernels.increment(block=32)(x)
    assert (x == 2).all()
    assert lowerings[-1].config.persistent


def test_more_than_2_to_the_31_programs(gpu):
    def fill(x):
        x = 1

    x = gpu.zeros(2**31 + 5, dtype=gpu.int8, device="cuda")
    kernels.elementwise(fill, 1, block=1)(x)
    assert x.min() == x.max() == 1


def test_a_launch_goes_to_the_stream_and_device_of_its_arrays(mock):
    increment, host = kernels.increment(), np.zeros(8, np.float32)
    mock.devices[host.ctypes.data] = 1
    for stream in (None, 1, 77, 78):
        increment(CudaArray(host, stream))
    assert [(n.stream, n.context) for n in mock.launches] == [(0, 2), (0, 2), (77, 2), (78, 2)]
    assert (host == 4).all()


def test_a_launch_is_ordered_with_the_streams_of_all_its_arrays(mock):
    x, out = CudaArray(np.full(8, 3.0), 77), CudaArray(np.zeros(8), 78)
    kernels.square()(x, out)
    assert mock.waits == [(77, 78, 0), (78, 77, 1)]
    assert (out.host == 9).all()


def test_the_current_stream_is_read_on_every_call(gpu):
    increment, x = kernels.increment(), gpu.zeros(64, device="cuda")
    increment(x)
    increment(x)
    gpu.cuda.synchronize()
    with gpu.cuda.stream(gpu.cuda.Stream()):
        gpu.cuda._sleep(50_000_000)
        x.fill_(5)
        increment(x)
    gpu.cuda.synchronize()
    assert (x == 6).all()


@pytest.mark.parametrize("is_warm", [False, True])
def test_capture_on_a_side_stream_and_replay(gpu, is_warm):
    increment = kernels.increment(max_num_configs=3).configure(tuning="full")
    x, graph = gpu.zeros(1000, device="cuda"), gpu.cuda.CUDAGraph()
    if is_warm:
        increment(x)
    with gpu.cuda.graph(graph, stream=gpu.cuda.Stream()):
        increment(x)
    x.fill_(5)
    graph.replay()
    assert (x == 6).all()


def test_arrays_on_two_devices_are_refused(mock):
    x, out = np.ones(4), np.zeros(4)
    mock.devices[out.ctypes.data] = 1
    with pytest.raises(tw.Error, match="'out' is on cuda:1, but 'x' is on cuda:0"):
        kernels.square()(CudaArray(x), CudaArray(out))
    assert not mock.launches


def test_a_host_array_among_device_arrays_is_refused(torch, device):
    with pytest.raises(tw.Error, match="'out' is on cpu, but 'x' is on cuda:0"):
        kernels.square()(torch.ones(4, device=device), np.zeros(4, np.float32))


def test_any_dlpack_array(torch, device):
    square = kernels.square()
    for _ in range(2):
        x, out = torch.randn(2, 80, device=device).bfloat16()
        square(OnlyDlpack(x[::2]), OnlyDlpack(out[:40]))
        assert torch.equal(out[:40], x[::2] * x[::2])


def test_cupy_arrays(gpu):
    cupy = pytest.importorskip("cupy")
    square = kernels.allocating(kernels.square())
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            result = square(cupy.arange(100, dtype="float32")[::-1])
            assert isinstance(result, cupy.ndarray)
            np.testing.assert_array_equal(result.get(), np.arange(100)[::-1] ** 2)
    out = gpu.zeros(100, device="cuda")
    kernels.square()(cupy.full(100, 3, "float32"), out)
    assert (out == 9).all()


def test_a_failed_launch_is_an_error_at_the_call(mock, torch):
    increment, x = kernels.increment(), torch.zeros(4)
    increment(x)
    mock.failures["cuLaunchKernel"] = 700
    with pytest.raises(tw.Error, match=r"launching increment failed.*700") as caught:
        increment(x)
    assert "increment(x)" in str(caught.value)


def test_a_cubin_that_is_too_new_for_the_driver_is_named(mock, monkeypatch):
    mock.failures["cuModuleLoadData"] = 200
    with pytest.raises(tw.Error, match="the mock refused"):
        kernels.increment()(CudaArray(np.zeros(4)))
    monkeypatch.setattr(Binary, "cuda_major", 14)
    with pytest.raises(tw.Error, match=r"for CUDA 14, but the driver has CUDA 13\.0"):
        kernels.increment()(CudaArray(np.zeros(4)))


def test_without_a_driver_the_error_says_so(mock, monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "LIBRARY", str(tmp_path / "missing.so"))
    with pytest.raises(tw.Error, match="cannot load the CUDA driver"):
        kernels.increment()(CudaArray(np.zeros(4)))


@pytest.mark.costly
def test_a_kernel_keeps_no_array_alive_and_can_itself_be_freed(torch, device):
    increment, x = kernels.increment(), torch.zeros(4, device=device)
    increment(x)
    increment(x)
    assert copy.deepcopy([increment])[0] is increment
    array, kernel = weakref.ref(x), weakref.ref(increment)
    del x
    gc.collect()
    assert array() is None
    del increment
    gc.collect()
    assert kernel() is None
