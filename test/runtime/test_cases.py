"""Inputs that break other runtimes, through each way of writing a kernel."""

import math
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import jagged_rows, workers
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from support.stages import stages
from tilewright.tuning import tuner


def built(function):
    with tw.Builder("mapped") as b:
        x, out = (b.array(name, ["n"], tw.float32) for name in ("x", "out"))
        out.store(function(x.load()))
    return b.kernel


def arranged(function):
    def application(x, out):
        out = function(x)

    return kernels.elementwise(application, 2)


def in_notation(function):
    return tw.kernel("n -> n")(lambda x: function(x))


@pytest.fixture(params=[built, arranged, in_notation])
def mapping(request):
    """Makes a new kernel `(x, out)` from a function of a tile."""
    return request.param


def launched(kernel, value):
    x, out = np.full((2, 8), value, np.float32)
    kernel(CudaArray(x), out=CudaArray(out))
    (result,) = set(out.tolist())
    return result


def test_an_output_that_overlaps_itself_or_is_read_only_is_refused(mapping):
    kernel, x = mapping(operator.neg), np.ones(4, np.float32)
    with pytest.raises(tw.Error, match="overlap"):
        kernel(x, out=np.lib.stride_tricks.as_strided(x.copy(), (4,), (0,)))
    with pytest.raises(tw.Error, match="read-only"):
        kernel(x, out=np.frombuffer(bytes(16), np.float32))


@pytest.mark.costly
def test_tuning_adds_once_in_place(mapping, torch, device, monkeypatch):
    monkeypatch.setattr(tuner, "QUICK_MIN_BYTES", 0)
    monkeypatch.setattr(tuner, "QUICK_CANDIDATES", 2)
    x = torch.ones(1000, device=device)
    mapping(lambda x: x + 1).configure(tuning="quick")(x, out=x)
    assert (x == 2).all()
    assert len(tw.tuning.results()[0].trials) == 2


def test_tuning_adds_once_atomically(torch, device, monkeypatch):
    monkeypatch.setattr(tuner, "QUICK_MIN_BYTES", 0)
    monkeypatch.setattr(tuner, "QUICK_CANDIDATES", 2)
    with tw.Builder() as b:
        x = b.array("x", ["n"], tw.float32).tile((tw.block_size(16, 64),))
        cell = b.array("cell", [], tw.float32)
        with b.grid(*x.shape) as (i,):
            tl.atomic_add(cell, tl.sum(x[i]))
    total = torch.full((), 5.0, device=device)
    b.kernel.configure(tuning="quick")(torch.ones(120, device=device), total)
    assert total == 125
    assert len(tw.tuning.results()[0].trials) == 2


@pytest.mark.costly
def test_the_cache_on_disk_never_gives_stale_code(mapping, mock):
    """Each kernel is new, as in another process, and has the same name and the same lines."""

    def with_helper(combine, constant):
        return mapping(lambda x: combine(x, constant))

    assert [launched(with_helper(f, 3), 2) for f in (operator.mul, operator.add)] == [6, 5]
    zeros = [launched(with_helper(operator.mul, zero), 1) for zero in (0.0, -0.0)]
    assert [math.copysign(1, zero) for zero in zeros] == [1, -1]

    def by_kind(x, one):
        return x + 10 * isinstance(one, float) + 100 * isinstance(one, bool) + one

    assert [launched(with_helper(by_kind, one), 0) for one in (1, 1.0, True)] == [1, 11, 101]


@pytest.mark.costly
@pytest.mark.parametrize("mapping", [built, in_notation])  # test_cache.py has the third way.
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_eight_threads_and_eight_processes(mapping, mock, cache_folder, monkeypatch):
    def work(number):
        return launched(mapping(lambda x: x + number), 0)

    assert all(n == result for n, result in workers.results(work, range(8), 8, math.inf, 60))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(cache_folder / "threads"))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))


@pytest.mark.costly
def test_a_truncated_entry_and_a_folder_that_cannot_be_written(mapping, mock, monkeypatch):
    def run():
        return launched(mapping(operator.neg), 2)

    assert run() == -2
    for entry in tw.cache.entries():
        entry.path.write_bytes(entry.path.read_bytes()[: entry.size // 2])
    assert run() == -2
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(entry.path))
    assert run() == -2


def test_arrays_on_two_devices_are_refused(mapping, mock):
    x, out = np.ones(4, np.float32), np.zeros(4, np.float32)
    mock.devices[out.ctypes.data] = 1
    with pytest.raises(tw.Error, match="'out' is on cuda:1, but 'x' is on cuda:0"):
        mapping(operator.neg)(CudaArray(x), out=CudaArray(out))


def test_capture_on_a_side_stream_and_replay(mapping, gpu):
    kernel, graph = mapping(lambda x: x + 1), gpu.cuda.CUDAGraph()
    x, out = gpu.zeros((2, 1000), device="cuda")
    with gpu.cuda.graph(graph, stream=gpu.cuda.Stream()):
        kernel(x, out=out)
    x.fill_(5)
    graph.replay()
    assert (out == 6).all()


def built_sums():
    with tw.Builder() as b:
        x, out = b.jagged("x", ["b", "n"], tw.int32), b.array("out", ["b"], tw.int32)
        with b.grid(x.batch) as (row,):
            out[row] = tl.sum(x[row])
    return b.kernel


def arranged_sums():
    def application(x, out):
        out = tl.sum(x, 1)

    def arrangement(x, out):
        return x.tile((1, -1)).squeeze(1), out.tile((1,))

    return tw.make(arrangement, application, (tw.Tensor(2, jagged_dim=1), tw.Tensor(1)))


def sums_in_notation():
    return tw.kernel("b [n] -> b")(lambda x: tl.sum(x, 1))


@pytest.mark.parametrize("make", [built_sums, arranged_sums, sums_in_notation])
def test_jagged_sums(backend, make):
    kernel, values = make(), np.arange(1, 6, dtype=np.int32)
    for offsets, expected in ([0, 0, 2, 2, 5, 5], [0, 3, 0, 12, 0]), ([0, 0, 0], [0, 0]):
        x, out = tw.Jagged(values, np.array(offsets)), np.full(len(expected), -1, np.int32)
        jagged_rows.call(backend, kernel, x, out=out)
        assert out.tolist() == expected


@pytest.mark.costly
@pytest.mark.parametrize("make", [built_sums, arranged_sums, sums_in_notation])
def test_wrong_offsets_are_an_error_and_never_a_stray_access(make):
    offsets, out = np.array([0, 2, 5]), np.zeros(2, np.int32)
    kernel, x = make(), tw.Jagged(np.ones(5, np.int32), offsets)
    text, arguments = kernel._specialize(x, out=out)
    *_, (_, device_code) = stages(text, reparses=False)
    for offsets[:] in [0, 4, 2], [0, 2, 99]:
        with pytest.raises(tw.Error, match="offset"):
            kernel(x, out=out)
        with pytest.raises(tw.Error, match="offsets' must rise"):
            device_code.run(arguments)
