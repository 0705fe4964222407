"""Exported C, compiled and called: against the mock driver, and NVIDIA's where there is a GPU."""

import ctypes
import itertools
import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from tilewright.backends.cuda import driver
from tilewright.backends.cuda.export import syntax
from tilewright.backends.cuda.triton import Binary

EXAMPLE = Path(__file__).parents[2] / "examples" / "c_export"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
BAD_ARGUMENT = -1


class Array(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Status(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", c_char_p))


def driver_path():
    """The file of the driver that the runtime is using."""
    driver.version()
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return next(path for path in mapped if Path(path).name.startswith(Path(driver.LIBRARY).stem))


def load(*sources):
    library = sources[0].with_suffix(".so")
    options = ["-std=c11", *STRICT, "-shared", "-fPIC", "-I", library.parent, "-o", library]
    subprocess.run(["cc", *options, *sources, driver_path(), "-lm"], check=True)
    return ctypes.CDLL(library, mode=os.RTLD_DEEPBIND)  # So that it finds the mock before another.


def to_c(value):
    if not hasattr(value, "data_ptr"):
        return c_double(value) if isinstance(value, float) else c_int64(value)
    sizes = c_int64 * value.ndim
    return Array(value.data_ptr(), value.ndim, sizes(*value.shape), sizes(*value.stride()))


@pytest.fixture
def exported(tmp_path):
    """Exports a kernel, and gives a function that calls the C and returns its code and message."""

    def export(kernel, *examples):
        target = driver.Device.get(0).target.name
        launch = load(kernel.export(tmp_path / "sample", *examples, target=target)[1]).sample_launch
        launch.restype = Status

        def call(*arguments):
            with driver.Device.get(0).current():
                status = launch(None, *map(to_c, arguments))
            return status.code, status.message.decode()

        return call

    return export


def test_every_layout_gets_the_right_result(torch, device, exported):
    examples = [[tw.spec(shape, "float32")] * 3 for shape in ((32, 64), (1, 64))]
    add = exported(kernels.add_matrices(), *examples)
    layouts = [np.s_[:, :], np.s_[:1], np.s_[:, 1:], np.s_[::2, ::3], np.s_[:, :1], np.s_[:0]]
    for part in layouts:
        x, y, out = torch.randn(3, 20, 40, device=device)
        expected = out.clone()
        expected[part] = (x + y)[part]
        assert add(x[part], y[part], out[part]) == (0, "success")
        assert torch.equal(out, expected)
    x, out = torch.randn(2, 24, 24, device=device)
    assert add(x.T, x[0].expand(24, 24), out)[0] == 0
    assert torch.equal(out, x.T + x[0])


def test_bad_arguments_launch_nothing(torch, device, exported):
    add = exported(kernels.add_matrices(), [tw.spec((32, 64), "float32")] * 3)
    x, out = torch.ones(8, 8, device=device), torch.zeros(9, 8, device=device)
    refusals = [
        ((x[0], x, out[:8]), "'x' must be an aligned array of rank 2"),
        ((x, x, out[0].expand(8, 8)), "the elements of 'out' must not overlap"),
        ((x, out[1:], out[:8]), "'y' and 'out' must not overlap"),
        ((x, x, torch.zeros(40, 8, device=device)), ""),
    ]
    for arguments, message in refusals:
        code, said = add(*arguments)
        assert code == BAD_ARGUMENT
        assert message in said
        assert not arguments[2].any()


def test_an_example_in_place_allows_calls_in_place(torch, device, exported):
    x = torch.ones(64, dtype=torch.float64, device=device)
    scale = exported(kernels.scale(block=32), (x, x, 2.0))
    assert (x == 1).all()
    assert (
        scale(x, x, 0.1)[0] == scale(x[1:32], x[1:32], 0.0)[0] == scale(x[:8], x[56:], 5.0)[0] == 0
    )
    assert x.tolist() == [0.1] + [0] * 31 + [0.1] * 24 + [0.1 * 5] + [0] * 7


def test_the_dispatcher_picks_the_variant_that_was_tuned_for_the_size(mock, torch, exported):
    warps = {}

    def microseconds(launch):
        """Each size has a favourite, which is not another's."""
        if launch.programs not in warps and launch.function.warps not in warps.values():
            warps[launch.programs] = launch.function.warps
        return 10 if warps.get(launch.programs) == launch.function.warps else 20

    mock.microseconds, mock.run = microseconds, lambda launch: None
    kernel = kernels.increment(block=1024, max_num_configs=2).configure(tuning="full")
    increment = exported(kernel, (torch.zeros(4096),), (torch.zeros(1024),))
    mock.microseconds = lambda launch: 0
    mock.launches.clear()
    for size in (512, 1024, 2048, 4096, 8192):
        assert increment(torch.zeros(size))[0] == 0
    assert [n.function.warps for n in mock.launches] == [warps[1]] * 2 + [warps[4]] * 3


@pytest.mark.costly
def test_scratch_arrays(torch, device, exported):
    kernel = kernels.through_scratch().configure(bulk_copies=True)
    call = exported(kernel, [tw.spec((32, 64), "float32")] * 2)
    for shape in [(20, 40), (3, 33), (0, 8)]:
        x, out = torch.randint(9, (2, *shape), device=device).float()
        assert call(x, out)[0] == 0
        assert torch.equal(out, x * x + 2 * x)


@pytest.mark.costly
def test_a_specialised_kernel(torch, device, hopper, exported, request):
    a, b, out = (torch.randint(-3, 4, (n, 72), device=device).half() for n in (600, 72, 600))
    matmul = exported(kernels.specialized_matmul(8), (a, b))
    # TMA cannot read the last, which goes to the general variant.
    for x, y in [(a, b), (a[:136], b), (a[:136, 1:], b[1:])]:
        assert matmul(x, y, out.zero_()[: len(x)]) == (0, "success")
        assert torch.equal(out[: len(x)], (x.float() @ y.float()).half())
        assert not out[len(x) :].any()
    if device == "cpu":
        assert [n.function.warps for n in request.getfixturevalue("mock").launches] == [12, 12, 8]


def test_a_failure_of_the_driver_is_returned(mock, torch, exported):
    increment = exported(kernels.increment(block=32), [tw.spec(64, "float32")])
    mock.failures["cuLibraryLoadData"] = 209
    assert increment(torch.zeros(64)) == (209, "the mock refused")


def test_a_driver_that_is_too_old_is_named(mock, torch, exported, monkeypatch):
    monkeypatch.setattr(Binary, "cuda_major", 14)
    increment = exported(kernels.increment(block=32), [tw.spec(64, "float32")])
    mock.failures["cuLibraryLoadData"] = 200
    code, message = increment(torch.zeros(64))
    assert (code, "upgrade the driver" in message) == (200, True)


@pytest.fixture
def built_with(tmp_path, device):
    """Builds a caller of a kernel that has scratch arrays, after some lines of its own."""

    def build(preamble=""):
        kernel, target = kernels.through_scratch(), driver.Device.get(0).target.name
        example = [tw.spec((32, 64), "float32")] * 2
        _, source = kernel.export(tmp_path / "sample", example, target=target)
        (caller := tmp_path / "caller.c").write_text(
            f"""{preamble}
            #include "sample.h"
            int call(void *stream, tilewright_array x, tilewright_array out) {{
              return sample_launch(stream, x, out).code;
            }}"""
        )
        call = load(caller, source).call
        return lambda stream, *tensors: call(c_void_p(stream), *map(to_c, tensors))

    return build


PER_THREAD, PER_THREAD_STREAM = "#define CUDA_API_PER_THREAD_DEFAULT_STREAM", 2


def on_a_fresh_thread(function, *arguments):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *arguments).result(60)


def test_a_fresh_thread_borrows_the_context_of_the_arrays(mock, torch, tmp_path):
    def call():
        return launch(None, to_c(x)), mock.contexts

    _, source = kernels.increment(block=8).export(tmp_path / "a", [tw.spec(8, "float32")])
    launch, x = load(source).a_launch, torch.zeros(8)
    mock.devices[x.data_ptr()] = 1
    assert on_a_fresh_thread(call) == (0, [0])
    assert (mock.launches[0].context, x.tolist()) == (2, [1] * 8)


def test_a_fresh_thread_keeps_to_its_stream(torch, device, built_with):
    call, (x, out) = built_with(), torch.ones(2, 5, 40, device=device)
    assert on_a_fresh_thread(call, None, x, out) == 0
    assert (out == 3).all()
    if device == "cuda":
        x.fill_(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            x.fill_(3)
            assert on_a_fresh_thread(call, stream.cuda_stream, x, out) == 0
            assert (out == 15).all()


@pytest.mark.costly
@pytest.mark.parametrize("device", ["mock"], indirect=True)
@pytest.mark.parametrize(("preamble", "default"), [("", 0), (PER_THREAD, PER_THREAD_STREAM)])
def test_a_null_stream_is_the_callers_default_one(mock, torch, built_with, preamble, default):
    call, (x, out) = built_with(preamble), torch.ones(2, 5, 40)
    assert call(None, x, out) == call(77, x, out) == 0
    assert [launch.stream for launch in mock.launches] == [default] * 2 + [77] * 2


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_first_call_is_captured_from_the_per_thread_stream(gpu, built_with):
    call, (x, out) = built_with(PER_THREAD), gpu.zeros(2, 5, 40, device="cuda")
    cuda, stream = ctypes.CDLL(driver.LIBRARY), c_void_p(PER_THREAD_STREAM)
    graph, executable = c_void_p(), c_void_p()
    gpu.cuda.synchronize()
    with driver.Device.get(0).current():
        assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
        code = call(None, x, out)
        assert (cuda.cuStreamEndCapture(stream, ctypes.byref(graph)), code) == (0, 0)
        assert cuda.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, c_int64(0)) == 0
        x.fill_(3)
        assert cuda.cuGraphLaunch(executable, stream) == 0
    gpu.cuda.synchronize()
    assert (out == 15).all()


HOST_ARITHMETIC = """
!out = !tile.view<i64, [[]]>
func.func @arithmetic(%out: !out, %a: i64, %b: i64) {
  %down = arith.floordivsi %a, %b : i64
  %up = arith.ceildivsi %a, %b : i64
  %rest = arith.remsi %a, %b : i64
  %byte = arith.trunci %a : i64 to i8
  %wide = arith.extui %byte : i8 to i64
  %less = arith.cmpi slt, %a, %b : i64
  %chosen = scf.if %less -> i64 { scf.yield %wide : i64 } else { scf.yield %rest : i64 }
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c9 = arith.constant 9 : i64
  %total = scf.for %i = %c0 to %b step %c1 iter_args(%sum = %chosen) -> (i64) : i64 {
    %next = arith.addi %sum, %i : i64
    scf.yield %next : i64
  }
  %x = arith.muli %total, %c9 : i64
  %y = arith.addi %x, %down : i64
  %z = arith.muli %y, %c9 : i64
  %result = arith.addi %z, %up : i64
  "tile.grid"(%c1) ({
  ^bb0(%program: i64):
    "tile.store"(%out, %result) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!out, i64) -> ()
  }) : (i64) -> ()
  return
}
"""


def test_host_arithmetic(mock, torch, exported):
    kernel = tw.from_ir(HOST_ARITHMETIC)
    call, out = exported(kernel, (tw.spec((), "int64"), 1, 1)), torch.tensor(0)
    for a, b in itertools.product((-7, 0, 8, 300), (-2, -1, 3, 4)):
        chosen = a % 256 if a < b else int(np.fmod(a, b))
        assert call(out, a, b)[0] == 0
        assert out.item() == ((chosen + sum(range(b))) * 9 + a // b) * 9 - -a // b


def test_a_users_text_stays_text(tmp_path):
    text = 'a "quote", a \\ and ??/ and */\né\x001'
    source = f"const char text[] = {syntax.string(text)};"
    command = ["cc", "-std=c11", *STRICT, "-shared", "-x", "c", "-", "-o", tmp_path / "text.so"]
    subprocess.run(command, input=source, text=True, check=True)
    stored = (ctypes.c_char * len(text.encode())).in_dll(ctypes.CDLL(tmp_path / "text.so"), "text")
    assert stored.raw == text.encode()


def test_a_caller_of_version_1_still_works(mock, torch, tmp_path):
    """Later releases must keep passing this with the stored header as it is."""
    vector = tw.spec(8, "float32")
    _, source = kernels.scale(block=8).export(tmp_path / "scale", (vector, vector, 0.5))
    (caller := tmp_path / "caller.c").write_text(
        f"""#include "{Path(__file__).parent / "stored/scale-v1.h"}"
        int triple_every_other(void *x, void *out) {{
          int64_t shape[] = {{10}}, strides[] = {{2}};
          tilewright_array from = {{x, 1, shape, strides}}, to = {{out, 1, shape, 0}};
          return scale_launch(0, from, to, 3.0).code;
        }}"""
    )
    x, out = torch.arange(20.0), torch.zeros(10)
    with driver.Device.get(0).current():
        addresses = (c_void_p(array.data_ptr()) for array in (x, out))
        assert load(caller, source).triple_every_other(*addresses) == 0
    assert torch.equal(out, 3 * x[::2])


def test_headers_go_together_in_cpp_unless_their_versions_differ(mock, tmp_path):
    def keywords(int, this):
        this = int

    kernel, example = kernels.elementwise(keywords, 2, block=8), [tw.spec(8, "int8")] * 2
    (first, _), (second, _) = (kernel.export(tmp_path / name, example) for name in ("a", "b"))
    command = ["c++", *STRICT, "-fsyntax-only", "-include", first, "-include", second, "-xc++", "-"]
    subprocess.run(command, input="int x;", text=True, check=True)
    first.write_text(first.read_text().replace("ABI_VERSION 1", "ABI_VERSION 2"))
    failed = subprocess.run(command, input="int x;", text=True, capture_output=True)
    assert "C interfaces differ" in failed.stderr


@pytest.mark.parametrize(
    ("name", "examples", "message"),
    [
        ("my-kernel", [[tw.spec(8, "int8")]], "can name a C function"),
        ("kernel", [], "needs examples"),
        ("kernel", [tw.spec(8, "int8")], "needs examples"),
        ("kernel", [[tw.spec(8, "int8")], [tw.spec(8, "int16")]], "examples differ"),
        ("file/kernel", [[tw.spec(8, "int8")]], "cannot write"),
    ],
)
def test_a_bad_request_is_refused(mock, tmp_path, name, examples, message):
    (tmp_path / "file").touch()
    with pytest.raises(tw.Error, match=message):
        kernels.increment(block=8).export(tmp_path / name, *examples)


@pytest.mark.costly
def test_the_example_computes_the_product(mock, tmp_path):
    runpy.run_path(EXAMPLE / "export_matmul.py")["export"](tmp_path, "sm_90")
    assert load(tmp_path / "matmul.c", EXAMPLE / "main.c").main() == 0
    tuned, general = (launch.function.text for launch in mock.launches)
    assert "tt.descriptor_load" in tuned
    assert "tt.descriptor_load" not in general


@pytest.mark.costly
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.parametrize("target", ["sm_90", "native"])
def test_the_example_builds_with_cmake(request, tmp_path, target):
    if has_gpu := target == "native":
        request.getfixturevalue("gpu")
    library = driver_path() if has_gpu else request.getfixturevalue("mock_library")
    options = f"-DGPU={target}", f"-DCUDA_DRIVER={library}", f"-DPython_EXECUTABLE={sys.executable}"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TILEWRIGHT_TUNING": "quick",
    }
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True, env=environment)
    assert b"\x7fELF" in (tmp_path / "matmul_example").read_bytes()[4:], "it embeds a cubin"
    if has_gpu:
        printed = subprocess.check_output([tmp_path / "matmul_example"], text=True)
        assert printed.count(": 0 errors") == 2
