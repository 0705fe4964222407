"""What comes out of Triton's back end, on every version, and what happens when it fails."""

import json
import os
import re
import select
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.snippets import Snippet, compile_text, convert, tensor
from tilewright.backends.cuda import triton
from tilewright.backends.cuda.triton import Binary, compiler, pool, toolchain
from tilewright.compiler.backend import OutOfResources, OutOfTime
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir

LIT = Path(__file__).parents[1] / "lit" / "passes" / "convert"
POINTWISE, MATMUL, EFFECTS = (
    (LIT / f"{name}.mlir").read_text() for name in ("launch", "matmul", "effects")
)


def assembly(text, constraints="=r,r", place='"user.py":7:5'):
    """Shifts 256 bytes, four at a time."""
    snippet, x = Snippet(), np.full(256, 3, np.uint8)
    one = "array<i32: 1, 0, 0, 0, 0, 0, 0, 0>"
    snippet.expect(
        f'"tile.inline_asm"({snippet.load(x)}) {{assembly = "{text}", pack = 4, '
        f'constraints = "{constraints}", operandSegmentSizes = {one}, resultSegmentSizes = {one}}}'
        f" : ({tensor(x)}) -> {tensor(x)} loc({place})",
        x << 3,
    )
    return snippet


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100"])
def test_aligned_accesses_are_128_bits_wide(target):
    binary = compile_text(POINTWISE, target)
    assert set(re.findall(r"(?:ld|st)\.global\S*", binary.stages["ptx"])) == {
        "ld.global.v4.b32",
        "st.global.v4.b32",
    }
    assert list(binary.stages) == ["ttir", "ttgir", "llir", "ptx"]
    assert (binary.threads, binary.shared, binary.spills) == (256, 0, 0)
    assert 4 <= binary.registers <= 32


@pytest.mark.costly
@pytest.mark.parametrize(
    ("target", "mma"), [("sm_90", "wgmma.mma_async"), ("sm_100", "tcgen05.mma")]
)
def test_matmul_is_pipelined_on_tensor_cores(target, mma):
    binary = compile_text(MATMUL, target)
    assert mma in binary.stages["ptx"]
    assert "cp.async.bulk.tensor.2d" in binary.stages["ptx"]
    assert binary.shared >= 3 * 2 * (128 * 64 * 2)
    assert binary.spills == 0
    # A swizzled row holds 128 bytes.
    assert [descriptor.box for descriptor in binary.descriptors] == [(128, 64), (64, 64), (128, 64)]
    assert Binary.from_json(json.loads(json.dumps(binary.to_json())), binary.cubin) == binary


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_hints_and_effects_reach_the_ptx(target):
    stages = compile_text(EFFECTS, target).stages
    hints = ["ld.global.cg", "st.global.cs", "L1::evict_first", "ld.volatile"]
    for expected in [*hints, "bar.sync", "cta.relaxed.max.u32", "cas.b32", "__assertfail"]:
        assert expected in stages["ptx"]
    assert r"100%%s \22tt.barrier\22()" in stages["llir"]


def test_only_the_fast_exponential_flushes_subnormals():
    def ptx(result):
        snippet, x = Snippet(), np.ones(128, np.float32)
        snippet.lines.append(f"%e = math.exp {snippet.load(x)} : {tensor(x)}")
        op = "truncf" if result == np.float16 else "extf"
        snippet.expect(
            f"arith.{op} %e : {tensor(x)} to {tensor(x.astype(result))}", x.astype(result)
        )
        return re.findall(
            r"^\t(?:ex2|fma|mul)\S*f32", compile_text(snippet.lowered()).stages["ptx"], re.MULTILINE
        )

    assert ptx(np.float16) == ["\tmul.f32", "\tex2.approx.ftz.f32"]
    assert ptx(np.float64)[-1] == "\tmul.f32"


@pytest.mark.parametrize("precision", ["ieee", "tf32", "tf32x3"])
def test_f32_dots_use_tensor_cores_only_when_asked(precision):
    snippet, x = Snippet(), np.ones((16, 16), np.float32)
    a, type = snippet.load(x), tensor(x)
    dot = f'"tile.dot"({a}, {a}, {a}) {{precision = "{precision}"}}'
    snippet.expect(f"{dot} : ({type}, {type}, {type}) -> {type}", x @ x + x)
    assert ("mma.sync" in compile_text(snippet.lowered()).stages["ptx"]) == (precision != "ieee")


def test_spills_are_counted():
    """Each thread has at most 64 registers, and holds 64 values across the barrier."""
    snippet, x = Snippet(), np.ones(65536, np.float32)
    snippet.lines.append('"tile.barrier"() : () -> ()')
    snippet.expect(f"arith.negf {snippet.load(x)} : {tensor(x)}", -x)
    assert compile_text(snippet.lowered(warps=32)).spills > 0


@pytest.mark.costly
def test_too_much_shared_memory():
    with pytest.raises(OutOfResources, match=r"needs \d+ bytes of shared memory, and sm_90 has"):
        compile_text(MATMUL.replace("stages = 3", "stages = 9"))


@pytest.mark.parametrize("warps", [1, 32])
def test_packed_assembly(warps):
    assert (
        "shl.b32" in compile_text(assembly("shl.b32 $0, $1, 3;").lowered(warps=warps)).stages["ptx"]
    )


@pytest.mark.parametrize("warps", [1, 2, 4, 8, 16, 32])
def test_packed_assembly_on_a_gpu(gpu, warps):
    x, y = (gpu.from_numpy(array).cuda() for array in assembly("").arguments())
    assembly("shl.b32 $0, $1, 3;").kernel().configure(warps=warps)(x, y)
    assert (y == 24).all()


@pytest.mark.parametrize(
    ("text", "constraints", "reason"),
    [
        ("shll.b32 $0, $1, 3;", "=r,r", "shll"),
        ("shl.b32 $0, $1, 3", "=r,r", "syntax error"),
        ("shl.b32 $0, $7, 3;", "=r,r", "operand"),
        ("shl.b32 $0, $1, 3;", "=y,r", "constraint"),
    ],
)
def test_bad_assembly_is_an_error_at_its_line(text, constraints, reason):
    place = 'callsite("helper.py":7:5 at "kernel.py":20:9)'
    with pytest.raises(tw.Error, match=f"assembly is not valid for sm_90: .*{reason}") as caught:
        compile_text(assembly(text, constraints, place).lowered())
    assert list(map(str, caught.value.spans)) == ["helper.py:7:5", "kernel.py:20:9"]
    assert "\n" not in caught.value.message


def test_the_users_text_stays_text():
    comment = r"// \22tt.reduce_return\22() cache = 3 : i32 !tt.tensordesc<tensor<4xf32>>"
    snippet = assembly(
        f"shl.b32 $0, $1, 3; {comment}", place=r'"d\C3\A9j\C3\A0 \22vu\22\0A.py":7:5'
    )
    ptx = compile_text(snippet.lowered().replace("@snippet", '@"2 \\C3\\A9"')).stages["ptx"]
    assert comment.replace(r"\22", '"') in ptx
    assert ".entry _2___grid0" in ptx
    assert re.search(r"\.loc\s+\d+ 7 5", ptx)


def test_a_line_break_in_the_path_of_a_caller_stays_in_its_comment():
    place = r'callsite("helper.py":7:5 at "two\0Alines.py":20:9)'
    ptx = compile_text(assembly("shl.b32 $0, $1, 3;", place=place).lowered()).stages["ptx"]
    assert "two?lines.py" in ptx


def test_spelling_for_triton_leaves_our_module_alone():
    with mlir_context():
        module = convert(EFFECTS)
        before = print_ir(module)
        assert triton.device_sources(module) == triton.device_sources(module)
        assert print_ir(module) == before
        assert module.operation.verify()
        assert not module.context.allow_unregistered_dialects


def test_threads_get_their_own_results():
    def shifts(by):
        ptx = compile_text(assembly(f"shl.b32 $0, $1, {by + 10};").lowered()).stages["ptx"]
        return set(re.findall(r"shl\.b32 %r\d+, %r\d+, (1\d);", ptx))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(shifts, range(4))) == [{str(by + 10)} for by in range(4)]


def test_a_worker_that_has_ended_is_replaced():
    expected = compile_text(POINTWISE).stages["ptx"]
    for worker in pool._pool()._idle:
        worker._process.kill()
        worker._process.wait()
    assert compile_text(POINTWISE).stages["ptx"] == expected


def test_a_worker_is_retired_before_it_grows(monkeypatch):
    compile_text(POINTWISE)
    worker = pool._pool()._idle[-1]
    monkeypatch.setattr(pool, "MAX_REQUESTS", worker.requests + 1)
    compile_text(POINTWISE)
    assert worker not in pool._pool()._idle
    assert worker._process.poll() is not None


@pytest.mark.costly
def test_a_compilation_that_takes_too_long_is_stopped(monkeypatch, tmp_path):
    slow = tmp_path / "ptxas"
    slow.write_text("#!/bin/sh\nexec sleep 60\n")
    slow.chmod(0o755)
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(slow))
    monkeypatch.setattr(compiler, "MAX_COMPILE_SECONDS", 1)
    monkeypatch.setattr(pool, "_pools", {})
    with pytest.raises(tw.Error, match="compiling this kernel took more than"):
        compile_text(POINTWISE, "sm_80")


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"m": 256, "n": 256, "k": 32}, "each thread would hold 2048 elements of a tile"),
        ({"m": 16, "n": 16, "k": 4096}, "needs 524288 bytes of shared memory"),
    ],
)
def test_a_config_that_cannot_fit_never_reaches_triton(monkeypatch, pins, message):
    monkeypatch.delattr(compiler, "run_in_worker")
    kernel = tw.kernel("m [k], [k] n -> m n")(lambda a, b: a @ b).configure(warps=1, **pins)
    with pytest.raises(tw.Error, match=message) as refusal:
        kernel.compile(*[tw.spec((8192, 8192), tw.float32)] * 2)
    assert "smaller tiles" in refusal.value.remedy


def test_no_other_config_is_tried_after_one_took_too_long(monkeypatch):
    def too_slow(*args):
        attempts.append(args)
        raise OutOfTime("too slow")

    attempts = []
    monkeypatch.setattr(triton, "compile_device", too_slow)
    with pytest.raises(tw.Error, match="too slow"):
        tw.kernel("n -> n")(lambda x: x * 17).compile(tw.spec(10**6, tw.int16))
    assert len(attempts) == 1


@pytest.mark.costly
def test_ptxas_ends_with_a_parent_that_is_killed(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    slow, script = tmp_path / "ptxas", tmp_path / "main.py"
    slow.write_text(f"#!/bin/sh\nexec >{shlex.quote(str(pipe))}\necho started\nexec sleep 200\n")
    slow.chmod(0o755)
    call = "tw.kernel('n -> n')(lambda x: x).compile(tw.spec(9, tw.int8), target='sm_80')"
    script.write_text(f"import tilewright as tw\n{call}")
    variables = {"TRITON_PTXAS_PATH": str(slow), "TILEWRIGHT_CACHE_DIR": str(tmp_path)}
    output = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    def next_output():
        return select.select([output], [], [], 60)[0] and os.read(output, 99)

    with subprocess.Popen([sys.executable, script], env=os.environ | variables) as parent:
        first = next_output()
        parent.kill()
    assert (first, next_output()) == (b"started\n", b"")
    os.close(output)


def test_only_blackwell_needs_a_driver_after_cuda_12():
    for target in ("sm_90", "sm_100", "sm_90"):
        binary = compile_text(POINTWISE, target)
        ptx_major = int(re.search(r"\.version (\d+)", binary.stages["ptx"])[1])
        assert binary.cuda_major == {8: 12, 9: 13}[ptx_major]
        assert binary.cuda_major == 12 or target == "sm_100"


def test_hopper_never_gets_the_ptxas_that_loses_descriptors():
    """That of CUDA 12.8, which takes PTX up to 8.7."""
    version = re.search(r"\.version (\d+)\.(\d+)", compile_text(POINTWISE, "sm_90").stages["ptx"])
    assert tuple(map(int, version.groups())) >= (8, 8)


def test_another_ptxas_takes_over_at_once(monkeypatch, tmp_path):
    """It is also the remedy for a driver that is too old."""
    compile_text(POINTWISE, "sm_100")
    bundled = toolchain._installation()[0] / toolchain._PTXAS
    wrapper, log = tmp_path / "ptxas", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >>{shlex.quote(str(log))}\nexec "{bundled}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(wrapper))
    assert compile_text(POINTWISE, "sm_100").cuda_major == 12
    assert "sm_100" in log.read_text()


def test_tritons_switches_are_ignored(monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm80")
    monkeypatch.setattr(pool, "_pools", {})
    assert ".target sm_90a" in compile_text(POINTWISE).stages["ptx"]
    pool._pool().close()


@pytest.mark.parametrize(
    ("installation", "message"),
    [(None, "not installed"), ((Path(), "3.5.1"), "does not work with Triton 3.5.1")],
)
def test_an_unsupported_triton_is_refused(monkeypatch, installation, message):
    monkeypatch.setattr(toolchain, "_installation", lambda: installation)
    with pytest.raises(tw.Error, match=message) as caught:
        compile_text(POINTWISE)
    assert "triton>=3.6,<3.10" in caught.value.remedy


@pytest.mark.costly
def test_the_caller_never_imports_triton():
    script = (
        "import sys; from support.snippets import compile_text; compile_text(sys.stdin.read());"
        "assert 'triton' not in sys.modules"
    )
    run = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", "-c", script],
        input=POINTWISE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def never_an_iteration(b, x):
    return b.while_loop(lambda s: s[0] < 0, lambda s: (s[0] + 1, s[1] + x.load()), (0, 1.0))[1]


def never_a_branch(b, x):
    def iteration(_, state):
        flag, total = state
        return b.branch(flag > 0, lambda: (flag + 1, total + x.load()), lambda: (flag, total))

    return b.loop(0, b.scalar("iterations", int), iteration, (0, 1.0))[1]


@pytest.mark.parametrize(("compute", "scalars"), [(never_an_iteration, ()), (never_a_branch, (3,))])
def test_code_that_never_runs_compiles(backend, compute, scalars):
    with tw.Builder() as b:
        x = b.array("x", [16], tw.float32)
        x.store(compute(b, x))
    backend.run(b.kernel, x := np.zeros(16, np.float32), *scalars)
    assert x.tolist() == [1] * 16
    assert "ld.global" not in b.kernel.compile(x, *scalars).ptx


def test_a_persistent_program_with_a_loop_that_reads_nothing_compiles(backend):
    with tw.Builder() as b:
        x, iterations = b.array("x", [None], tw.int32).tile([16]), b.scalar("iterations", int)
        with b.grid(*x.shape) as (i,):
            start = tl.full([16], 2, tl.int32)
            x[i] = b.loop(0, iterations, lambda _, s: s * s + x[0].load(False, 1), start)
    kernel, x = b.kernel.configure(persistent=True), np.zeros(99, np.int32)
    backend.run(kernel, x, 2)
    assert x.tolist() == [26] * 99
    assert kernel.compile(x, 2).cubin


def test_a_variable_that_only_bounds_an_inner_loop_is_carried(backend):
    @tw.kernel("n -> n")
    def doubling(x, *, rounds):
        iterations = 1
        for _ in range(rounds):
            for _ in range(iterations):
                x = x * 3 + 1
            iterations *= 2
        return x

    x = np.arange(5)
    np.testing.assert_array_equal(backend.run(doubling, x, rounds=3), 3**7 * x + 3**7 // 2)
    ttgir = doubling.compile(x, rounds=3).stages["ttgir"]
    assert re.search(r"scf.for .*iter_args.* -> \(.*\bi64[,)]", ttgir)


@pytest.mark.costly
@pytest.mark.parametrize("sign", [1, -1])
def test_a_running_total_of_loaded_rows_may_be_read_in_its_loop(backend, rng, sign):
    @tw.kernel("b... [c n] -> b..., b...")
    def totals(x):
        total = earlier = 0.0
        for c in range(tl.size("c")):
            earlier += total
            total = total + tl.sum(x[c]) if sign > 0 else total - tl.sum(x[c])
        return total, earlier

    kernel = totals.configure(b=4, n=1024, warps=4)
    x = rng.standard_normal((8, 5, 1024), np.float32)
    total, earlier = backend.run(kernel, x)
    expected = sign * x.sum(2, np.float64).cumsum(1)
    np.testing.assert_allclose(
        [total, earlier], [expected[:, -1], expected[:, :-1].sum(1)], atol=1e-3
    )
    assert "allow_reorder" not in kernel.compile(x).stages["ttgir"]


def test_the_lanes_of_a_program_that_ends_in_a_loop_meet_again(backend):
    with tw.Builder() as b:
        x, out = b.array("x", ["m", "k"], tw.int8), b.array("out", ["m", "k"], tw.int32)
        with b.grid(x.shape[0]) as (row,):
            tl.atomic_add(out[row], tl.fill(x[row].load().to(tw.int32) + 3, 77))
    kernel = b.kernel.configure(k=2, warps=1, persistent=True)
    arrays = np.int8([[1], [2], [3]]), np.zeros((3, 1), np.int32)
    backend.run(kernel, *arrays)
    assert arrays[1].tolist() == [[4], [5], [6]]
    assert re.search(r"bar(rier)?\.[^;]*;[^;]*ret;", kernel.compile(*arrays).ptx)


@pytest.mark.costly
def test_a_dot_of_an_operand_whose_mask_comes_from_data(backend, rng):
    ids, table = rng.integers(-2, 5, (16, 24)), rng.integers(9, size=5).astype(np.float64)
    with tw.Builder() as b:
        at, values = b.array("ids", [None, None], tw.int64), b.array("table", [None], tw.float64)
        at = at.tile((16, 24))[0, 0].load()
        rows = values[tl.full((16, 24), 2, tl.int32)].load(at > 0, 5) % 5
        b.array("out", [16, 32], tw.float64).store(tl.dot(rows, tl.ones((24, 32), tl.float64)))
    kernel, arrays = b.kernel.configure(warps=8), (ids, table, np.zeros((16, 32)))
    backend.run(kernel, *arrays)
    np.testing.assert_array_equal(arrays[2], np.where(ids > 0, table[2] % 5, 0) @ np.ones((24, 32)))
    assert kernel.compile(*arrays).cubin


@pytest.mark.costly
def test_a_dot_of_gathered_elements(backend, rng):
    with tw.Builder() as b:
        at, values = b.array("ids", [64, 32], tw.int8).load(), b.array("table", [None], tw.float16)
        rows, weights = values[at].load(at > 0, 5) % 5, b.array("w", [32, 64], tw.float16).load()
        b.array("out", [64, 64], tw.float32).store(tl.dot(rows, weights))
    ids, table = rng.integers(-2, 9, (64, 32), np.int8), rng.integers(9, size=9).astype(np.float16)
    weights, out = rng.integers(4, size=(32, 64)).astype(np.float16), np.zeros((64, 64), np.float32)
    backend.run(kernel := b.kernel.configure(warps=4, persistent=False), ids, table, weights, out)
    np.testing.assert_array_equal(out, np.where(ids > 0, table[ids] % 5, 0) @ weights)
    assert kernel.compile(ids, table, weights, out).cubin


@pytest.mark.costly
def test_a_dot_of_an_operand_whose_mask_comes_from_a_branch(backend, rng):
    def joined():
        return tl.cat(tl.ones((16, 16), tl.float32), x.tile((16, 16))[j, 0].load(), dim=1)

    with tw.Builder() as b:
        x, out = b.array("x", [None, 15], tw.float32), b.array("out", [None] * 4, tw.float32)
        with b.grid(*out.shape[:2]) as (i, j):
            rows = b.branch(i % 2 == 0, lambda: tl.ones((16, 32), tl.float32), joined) % 5
            product = tl.dot(rows, tl.ones((32, 24), tl.float32))
            out[i, j].tile((16, 24))[0, 0].store(tl.fill(product, 77))
    x, out = rng.integers(5, size=(32, 15)).astype(np.float32), np.zeros((2, 2, 16, 24), np.float32)
    backend.run(kernel := b.kernel.configure(persistent=True), x, out)
    assert (out[0] == 32).all()
    assert (out[1] == 16 + x.sum(1).reshape(2, 16, 1)).all()
    assert kernel.compile(x, out).cubin


@pytest.mark.costly
def test_persistent_programs_with_an_operand_from_before_their_loop():
    @tw.kernel("m [d], m [d], [n d], [n e] -> m [e]")
    def chained(a, b, k, v):
        return tl.dot(tl.maximum(tl.dot(a, k.T) + tl.dot(b, k.T), 0).to(v.dtype), v)

    pinned = chained.configure(persistent=True, m=128, n=64, e=128, warps=4, stages=3)
    shapes = (25600, 32), (25600, 32), (2560, 32), (2560, 128)
    assert "wgmma" in pinned.compile(*(tw.spec(shape, tw.float16) for shape in shapes)).ptx
