"""Arrays of other libraries: a launch is ordered with their work, and they outlive it.

On a GPU, a kernel that spins holds a stream back, so that a missing wait always shows. Each test
first makes a call to load its kernel, since loading waits for the whole device.
"""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.libraries import OnlyDlpack, exchanging_library
from support.mock_cuda import CudaArray

NARROW_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


@pytest.fixture
def spin(gpu):
    """Holds back one of PyTorch's streams, or else the default one, for a quarter of a second."""

    def spin(stream=None, times=1):
        with gpu.cuda.stream(stream or gpu.cuda.default_stream()):
            gpu.cuda._sleep(times * 500_000_000)

    yield spin
    gpu.cuda.synchronize()


@pytest.fixture
def twice():
    return tw.kernel("... -> ...")(lambda x: x + x)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_a_type_that_the_cuda_interface_cannot_spell_keeps_its_stream(mock, twice, dtype):
    x, out = CudaArray(np.full(9, 3, dtype), 77), CudaArray(np.zeros(9, dtype), 77)
    x.dtype = out.dtype = np.dtype(dtype)
    twice(x, out=out)
    assert (out.host.tolist(), mock.launches[0].stream, mock.waits) == ([6] * 9, 77, [])


def test_dlpack_gives_the_type_where_the_cuda_interface_gives_only_the_stream(mock, torch, twice):
    class Both(OnlyDlpack):
        @property
        def __cuda_array_interface__(self):
            return {"typestr": "<V2", "data": (self.tensor.data_ptr(), False), "stream": 77}

    x, out = torch.full((2, 9), 3, dtype=torch.bfloat16)
    twice(Both(x), out=Both(out))
    assert (out.tolist(), mock.launches[0].stream) == ([6] * 9, 77)


def test_an_interface_with_no_stream_is_waited_for_and_stays_read_only(mock, torch, twice):
    class Immutable(OnlyDlpack):
        @property
        def __cuda_array_interface__(self):
            data = self.tensor.data_ptr(), True
            return {"version": 2, "typestr": "<f4", "shape": (9,), "data": data}

    x, out = Immutable(torch.ones(9)), CudaArray(np.zeros(9, np.float32), 77)
    twice(x, out=out)
    assert (out.host.tolist(), x.waiting) == ([2] * 9, [77])
    with pytest.raises(tw.Error, match="read-only"):
        twice(out, out=x)


@pytest.mark.parametrize("is_captured", [False, True])
def test_the_host_waits_only_for_a_library_that_names_no_stream(mock, torch, twice, is_captured):
    mock.graph = [] if is_captured else None
    x, out = torch.ones(2, 9)
    for argument, waits in [
        (OnlyDlpack(x), not is_captured),
        (CudaArray(x.numpy(), 77), False),
    ] * 2:
        mock.calls.clear()
        twice(argument, out=out)
        assert ("cuStreamSynchronize" in mock.calls[mock.calls.index("cuLaunchKernel") :]) == waits


def test_libraries_with_the_exchange_api_are_joined_whenever_they_differ(mock, torch, twice):
    first, second = exchanging_library(77), exchanging_library(77)
    x, out = torch.ones(2, 9)
    for _ in range(2):
        twice(first(x), out=second(out))
    assert not mock.waits
    second.stream, result = 78, second(out)
    assert twice(first(x), out=result) is result
    twice(first(x), out=out)  # PyTorch's stream comes first.
    assert [launch.stream for launch in mock.launches] == [77, 77, 77, 0]
    assert mock.waits == [(77, 78, 2), (78, 77, 3), (0, 77, 3), (77, 0, 4)]
    assert out.tolist() == [2] * 9


def read_on(gpu, stream, tensor):
    with gpu.cuda.stream(stream):
        return tensor.tolist()


@pytest.mark.parametrize("protocol", ["exchange", "dlpack"])
def test_a_launch_follows_and_precedes_the_work_of_another_library(gpu, spin, twice, protocol):
    theirs, ours = gpu.cuda.Stream(), gpu.cuda.Stream()
    library = exchanging_library(ours.cuda_stream)
    wrap = library if protocol == "exchange" else lambda tensor: OnlyDlpack(tensor, theirs)
    x, out = gpu.zeros(2, 64, device="cuda")
    with gpu.cuda.stream(ours):
        for _ in range(2):
            twice(x, out=wrap(out))
            twice(wrap(x), out=out)
    x.fill_(0)
    gpu.cuda.synchronize()
    library.stream = theirs.cuda_stream

    spin(ours)
    with gpu.cuda.stream(ours):
        x.fill_(3)
        twice(x, out=wrap(out))
    assert read_on(gpu, theirs, out) == [6] * 64

    spin(theirs)
    with gpu.cuda.stream(theirs):
        x.fill_(4)
    spin(ours, 2)
    with gpu.cuda.stream(ours):
        twice(wrap(x), out=out)
    with gpu.cuda.stream(theirs):
        x.fill_(5)
    assert read_on(gpu, ours, out) == [8] * 64


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_fused", [False, True])
def test_cupy_arrays_on_a_non_blocking_stream(gpu, spin, twice, dtype, is_fused):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    function = tw.fuse(lambda x: x + x) if is_fused else twice
    with stream:
        x, threes = (cupy.asarray(np.full(64, n, dtype).view(np.uint8)) for n in (1, 3))
        for _ in range(2):
            function(x.view(dtype))
        gpu.cuda.synchronize()
        spin(times=3)
        spin(gpu.cuda.ExternalStream(stream.ptr))
        x.data.copy_from_device_async(threes.data, x.nbytes, stream)
        result = function(x.view(dtype))
        assert isinstance(result, cupy.ndarray)
        assert result.view(np.uint8).get(stream).view(dtype).tolist() == [6] * 64
        assert not gpu.cuda.default_stream().query(), "the launch did not need that stream"


@pytest.fixture
def jax_on_gpu(gpu, jax):
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    return jax


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_that_is_being_computed_is_waited_for(gpu, jax_on_gpu, twice, dtype):
    jax, jnp = jax_on_gpu, jax_on_gpu.numpy

    @jax.jit
    def slowly_add_40(x, identity):
        for _ in range(40):
            x = jnp.dot(x, identity, precision="highest") + 1
        return x[0].astype(dtype)

    identity, out = jnp.eye(4096), gpu.zeros(4096, dtype=getattr(gpu, dtype), device="cuda")
    for start in range(3):
        twice(slowly_add_40(jnp.full((4096, 4096), start, "float32"), identity), out=out)
        assert (out == 2 * (start + 40)).all()


@pytest.mark.parametrize("ending", ["dropped", "deleted", "donated"])
def test_a_jax_array_outlives_the_launch(gpu, jax_on_gpu, spin, twice, ending):
    jax, jnp = jax_on_gpu, jax_on_gpu.numpy
    overwrite = jax.jit(lambda x: x + 100, donate_argnums=0)
    out = gpu.zeros(2**20, device="cuda")
    for value in (1.0, 2.0, 3.0):
        x = jnp.full(2**20, value, "float32").block_until_ready()
        spin()
        twice(x, out=out)
        if ending == "donated":
            overwrite(x).block_until_ready()
        elif ending == "deleted":
            x.delete()
        del x
        jax.block_until_ready([jnp.full(2**20, 99.0, "float32") for _ in range(4)])
        assert (out == 2 * value).all()


@pytest.mark.parametrize("is_fused", [False, True])
def test_jax_reads_a_result_after_the_launch(jax_on_gpu, spin, twice, is_fused):
    jnp = jax_on_gpu.numpy
    function = tw.fuse(lambda x: x + x) if is_fused else twice
    for value in (1.0, 2.0, 3.0):
        x = jnp.full(1000, value, "float32").block_until_ready()
        spin()
        assert (function(x) + 1).tolist() == [2 * value + 1] * 1000
