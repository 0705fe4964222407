"""JAX's transforms, against the same transforms of JAX's own ops.

Each test runs in the interpreter, on the GPU, and through the GPU's handler on the mock driver.
"""

import functools
import subprocess
import sys
import sysconfig
from ctypes import c_void_p
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import mock_cuda, transformed
from support.transformed import CASES
from tilewright import ein, ops
from tilewright.backends import cuda
from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda.backend import Cuda
from tilewright.backends.cuda.driver import Device, context_of_stream


@pytest.fixture
def xla_mock(jax, mock, monkeypatch):
    """XLA's CPU platform gets the custom calls that a GPU would, and the mock launches them."""
    from jax.interpreters import mlir

    from tilewright.jax import lowering, primitives

    def lower_with(function):
        mlir.register_lowering(primitives.run_p, mlir.lower_fun(function), platform="cpu")
        jax.clear_caches()

    monkeypatch.setattr(lowering, "TARGET", _mock_target())
    monkeypatch.setattr(lowering, "local_gpus", lambda: [Device.get(0)])
    # These kernels outlive the test, and their variants must never meet a real GPU.
    monkeypatch.setattr(Cuda, "name", "mock")
    lower_with(lowering.launched)
    with jax.default_device(jax.devices("cpu")[0]):
        yield mock
    lower_with(lowering.interpreted)


@functools.cache
def _mock_target():
    import jax

    handler = _launcher.handler_for_xla(False, context_of_stream())
    jax.ffi.register_ffi_target(name := "mock", handler, platform="cpu")
    return name


@pytest.fixture(params=["interpreter", "mock", "gpu"])
def devices(request, jax):
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU, and JAX's plugin for it")
    if request.param == "mock":
        request.getfixturevalue("xla_mock")
    found = jax.devices("gpu" if request.param == "gpu" else "cpu")
    with jax.default_device(found[0]):
        yield found


def assert_close(jax, found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(x, jax.Array)
        np.testing.assert_allclose(x, y, rtol=2e-4, atol=2e-4, strict=True)


def transform(jax, name, f, count):
    """The function under that transform, and how many of its arguments have a batch."""

    def loss(f):
        return lambda *args: jax.numpy.sin(f(*args)).sum()

    def mapped(f):
        return jax.vmap(f, (0, *[None] * (count - 1)))

    return {
        "jit": (jax.jit(f), 0),
        "vmap": (jax.vmap(f), count),
        "grad": (jax.value_and_grad(loss(f), (0, 1)), 0),
        "jacrev": (jax.jit(jax.jacrev(f, (0, 1))), 0),
        "vmap-grad": (jax.jit(mapped(jax.grad(loss(f), (0, 1)))), 1),
        "grad-vmap": (jax.jit(jax.grad(loss(mapped(jax.jit(f))), (0, 1))), 1),
        "hessian": (jax.jit(jax.jacrev(jax.grad(loss(f)))), 0),
    }[name]


def check(jax, name, case, rng):
    ours, batched = transform(jax, name, case.ours, len(case.shapes))
    theirs, _ = transform(jax, name, functools.partial(case.formula, jax.numpy), len(case.shapes))
    args = case.arguments(rng, 3)[:batched] + case.arguments(rng)[batched:]
    assert_close(jax, ours(*map(jax.numpy.asarray, args)), jax.jit(theirs)(*args))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("case", "name"),
    [
        *(("by-hand", name) for name in ("vmap-grad", "grad-vmap", "jacrev")),
        *(("norm", name) for name in ("vmap", "hessian")),
        ("attention", "vmap-grad"),
        ("ein", "grad-vmap"),
        ("fused", "grad"),
        ("op", "jit"),
    ],
)
def test_transforms_compose(jax, devices, case, name, rng):
    check(jax, name, CASES[case], rng)


@pytest.mark.costly
def test_a_gradient_under_jit(jax, devices, rng):
    check(jax, "grad-vmap", CASES["norm"], rng)


@pytest.mark.costly
def test_scan_and_checkpoint(jax, devices, rng):
    def gradients(f):
        def loss(x, weights):
            layer = jax.checkpoint(lambda x, weight: (f(x, weight), None))
            return jax.numpy.sin(jax.lax.scan(layer, x, weights)[0]).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(x, weights)

    x, weights = rng.standard_normal((2, 2, 5), np.float32)
    expected = gradients(functools.partial(transformed.norm_formula, jax.numpy))
    assert_close(jax, gradients(transformed.norm), expected)


@pytest.mark.costly
@pytest.mark.parametrize("case", ["norm", "by-hand"])
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_sums_the_gradient_of_what_is_shared(jax, devices, case, check_vma, rng):
    ours, formula, _ = case = CASES[case]
    mesh, rows = jax.sharding.Mesh(np.array(devices), "rows"), jax.P("rows")
    x, weight = case.arguments(rng, 2 * len(devices))[0], case.arguments(rng)[1]

    def gradients(f):
        return jax.jit(jax.value_and_grad(lambda *a: (f(*a) ** 2).sum(), (0, 1)))(x, weight)

    options = {"in_specs": (rows, jax.P()), "out_specs": rows, "check_vma": check_vma}
    sharded = jax.shard_map(jax.vmap(ours, (0, None)), mesh=mesh, **options)
    whole = jax.vmap(functools.partial(formula, jax.numpy), (0, None))
    assert_close(jax, gradients(sharded), gradients(whole))


@pytest.mark.costly
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_sharded_array_is_seen_whole(jax, devices, kind):
    kinds = (getattr(jax.sharding.AxisType, kind),)
    x = np.arange(4 * len(devices), dtype=np.float32)
    with jax.set_mesh(jax.sharding.Mesh(np.array(devices), "x", axis_types=kinds)):
        sharded = jax.device_put(x, jax.P("x"))
        assert ein.flip("[n]", sharded).tolist() == x[::-1].tolist()
        gradient = jax.jit(jax.grad(lambda x: ein.sum("[n]", x * x)))(sharded)
    assert gradient.tolist() == (2 * x).tolist()


@pytest.mark.costly
def test_a_traced_number_is_one_to_the_kernel(jax, devices):
    scale = tw.kernel("n -> n")(lambda x, *, by: x * by)
    result = jax.jit(scale)(jax.numpy.ones(3, "bfloat16"), by=0.5)
    assert (result.dtype, result.tolist()) == ("bfloat16", [0.5] * 3)
    assert jax.grad(lambda by: scale(jax.numpy.arange(3.0), by=by).sum())(2.0) == 3


def test_integers_have_32_bits_as_in_jax(jax, devices):
    x = np.float32([[1, 5, 2], [7, 0, 3]])
    found = jax.jit(jax.vmap(tw.kernel("[n] ->")(lambda x: -tl.argmax(x, 0))))(x)
    assert (found.dtype, found.tolist()) == (np.int32, [-1, 0])
    with pytest.raises(tw.Error, match="jax_enable_x64"):
        jax.jit(tw.kernel("... -> ...")(lambda x: x.to(tl.float64)))(x)


@pytest.mark.costly
def test_a_kernel_writes_a_ref_and_no_array(jax, devices):
    def multiply(x, y):
        transformed.product(x, y, out := jax.new_ref(jax.numpy.zeros_like(x)))
        return out[...]

    x, y = jax.numpy.arange(3.0), jax.numpy.full(3, 2.0)
    assert multiply(x, y).tolist() == jax.jit(multiply)(x, y).tolist() == [0, 2, 4]
    assert jax.grad(lambda x: multiply(x, y).sum())(x).tolist() == [6] * 3
    with pytest.raises(tw.Error, match="new_ref"):
        jax.jit(transformed.product)(x, y, x + y)


def test_an_update_keeps_what_it_does_not_write(jax, devices):
    @tw.kernel("m, m, [c] ->")
    def put(x, slot, cache):
        cache[slot] = x

    cache = jax.new_ref(jax.numpy.arange(4.0))
    jax.jit(put)(np.float32([7, 8]), np.int32([3, 0]), cache)
    assert cache[...].tolist() == [8, 1, 2, 7]


def test_an_input_that_the_output_overlaps_is_read_from_a_copy(jax, devices):
    flip = tw.kernel("[n] -> [n]")(lambda x: x[::-1]).configure(n=2)
    flip(ref := jax.new_ref(jax.numpy.arange(7)), out=ref)
    assert ref[...].tolist() == [6, 5, 4, 3, 2, 1, 0]


@pytest.mark.costly
def test_a_fused_function_takes_trees_and_captures_tracers(jax, devices):
    def step(state, scale):
        return tw.fuse(lambda s: {"x": s["x"] * (2 * scale), "same": s["x"], "n": 3})(state)

    for size in (2, 3, 4):
        x = np.arange(size, dtype=np.float32)
        found = jax.jit(step)({"x": x}, np.full(size, size, np.float32))
        assert (found["x"].tolist(), found["same"].tolist()) == ([*2 * size * x], [*x])


def test_ops_broadcast_and_draw_no_seed_in_a_trace(jax, devices):
    x = jax.numpy.arange(6.0).reshape(2, 3)
    assert jax.jit(ops.add)(x, x[0]).tolist() == (x + x[0]).tolist()
    with pytest.raises(tw.Error, match="cannot draw a seed"):
        jax.jit(lambda: ops.dropout(x))()
    with pytest.raises(tw.Error, match="cannot draw a seed"):
        jax.jit(ops.dropout)(x)
    with pytest.raises(tw.Error, match="convolutions and pools take"):
        jax.jit(lambda x: ops.avg_pool1d(x[None], 2))(x)


def test_forward_mode_is_refused(jax):
    x = jax.numpy.ones(4)
    with pytest.raises(tw.Error, match="no forward-mode"):
        jax.jacfwd(transformed.norm)(x, x)


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


@pytest.mark.costly
@pytest.mark.parametrize("options", [{"bulk_copies": True}, {"splits": 2}], ids=str)
def test_descriptors_and_scratch(jax, devices, options, rng):
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(64, 256), (256, 64)])
    np.testing.assert_array_equal(jax.jit(matmul.configure(k=64, **options))(a, b), a @ b)


def test_a_launch_runs_none_of_our_python(jax, xla_mock, monkeypatch):
    twice, x = jax.jit(tw.kernel("n -> n")(lambda x: x + x)), jax.numpy.arange(3.0)
    assert "callback" not in twice.lower(x).as_text()
    twice(x).block_until_ready()
    monkeypatch.delattr(tw.Kernel, "_miss")
    xla_mock.calls.clear()
    result = twice(x).block_until_ready()
    assert result.tolist() == [0, 2, 4]
    addresses = [array.unsafe_buffer_pointer() for array in (x, result)]
    assert xla_mock.launches[-1].addresses == addresses
    assert xla_mock.calls[1:] == ["cuCtxPushCurrent_v2", "cuLaunchKernel", "cuCtxPopCurrent_v2"]


def test_a_launch_goes_to_the_gpu_of_its_stream(jax, xla_mock, monkeypatch):
    from tilewright.jax import lowering

    monkeypatch.setattr(lowering, "local_gpus", lambda: [Device.get(0), Device.get(1)])
    twice = jax.jit(tw.kernel("n -> n")(lambda x: x + x))
    for gpu in (1, 0):
        context = Device.get(gpu).context
        xla_mock.cuStreamGetCtx = lambda _, out, own=context: mock_cuda._put(out, c_void_p, own)
        assert twice(jax.numpy.ones(2)).tolist() == [2, 2]
        assert xla_mock.launches[-1].context == context


def test_failures_come_back_through_xla(jax, xla_mock):
    twice, x = jax.jit(tw.kernel("n -> n")(lambda x: x + x)), jax.numpy.arange(3.0)
    xla_mock.failures["cuLaunchKernel"] = 719
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"launching failed \(CUDA error 719\)"):
        twice(x).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="has not lowered the kernel"):
        jax.ffi.ffi_call(_mock_target(), x)(x, plan=np.int64(5)).block_until_ready()


@pytest.mark.costly
def test_tuning_makes_up_floats_and_no_indices(jax, xla_mock):
    xla_mock.run = lambda launch: None
    x, ids = jax.numpy.ones((512, 256)), jax.numpy.zeros(512, int)
    lookup = tw.kernel("[v] d, m -> m d")(lambda table, ids: table[ids])
    jax.jit(lookup.configure(tuning="quick")).lower(x, ids)
    assert not xla_mock.launches
    jax.jit(transformed.norm.configure(tuning="quick")).lower(x, x[0])
    assert [result.name for result in tw.tuning.results()] == ["norm"]


FIELDS = {
    "XlaCall": ("CallFrame", "api context=ctx operands=args results=rets attributes=attrs"),
    "XlaBuffers": ("Args", "count=size buffers=args"),
    "XlaAttributes": ("Attrs", "count=size types values=attrs"),
    "XlaBuffer": ("Buffer", "data"),
    "XlaApi": ("Api", "create_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get"),
    "XlaStreamArguments": ("Stream_Get_Args", "context=ctx stream"),
    "XlaErrorArguments": ("Error_Create_Args", "message code=errc"),
    "XlaMetadata": ("Metadata", "version=api_version traits"),
}


@pytest.mark.costly
def test_our_declarations_are_those_of_the_installed_xla(jax):
    """The CPU platform cannot show that of the stream, which only a GPU has."""
    lines = ['#include "native/xla.h"', '#include "xla/ffi/api/c_api.h"']
    lines.append(
        "static_assert(sizeof(XlaStreamArguments) == XLA_FFI_Stream_Get_Args_STRUCT_SIZE);"
    )
    for ours, (theirs, fields) in FIELDS.items():
        for names in (field.split("=") for field in fields.split()):
            offsets = f"offsetof({ours}, {names[0]})", f"offsetof(XLA_FFI_{theirs}, {names[-1]})"
            lines.append("static_assert({} == {});".format(*offsets))
    folders = Path(cuda.__file__).parent, jax.ffi.include_dir(), sysconfig.get_path("include")
    command = ["c++", "-std=c++17", "-fpermissive", "-w", "-fsyntax-only", "-x", "c++", "-"]
    command += [f"-I{folder}" for folder in folders]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


@pytest.mark.costly
def test_the_benchmark_checks_and_times_a_row(jax):
    script = Path(__file__).parents[2] / "benchmarks" / "jax_peers.py"
    command = [sys.executable, script, "--tiny", "rms_norm/gradients"]
    assert "| rms_norm/gradients |" in subprocess.check_output(command, text=True)
