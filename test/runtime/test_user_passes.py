"""`configure(passes=...)` and `configure(interpret="lowered")`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.mock_cuda import CudaArray
from tilewright.backends.cuda.backend import Cuda
from tilewright.passes import Pass, error_at, ir
from tilewright.passes.remarks import remark

POINTS = "before-tiling", "after-tiling", "before-backend"


def ops_named(kernel, name):
    return [op for op in ir.get_ops_of_type(kernel) if op.name == name]


def replace_additions(kernel, name):
    for op in ops_named(kernel, "arith.addf"):
        with ir.InsertionPoint(op), op.location:
            new = ir.Operation.create(name, [op.result.type], list(op.operands))
        remark(op, f"this became {name}")
        op.result.replace_all_uses_with(new.result)
        op.erase()


class Replace(Pass):
    """It changes the result, which shows that it ran."""

    by: str = "arith.mulf"

    def run_on_kernel(self, kernel):
        replace_additions(kernel, self.by)


def adding():
    return tw.kernel("n, n -> n")(lambda x, y: x + y)


def result(kernel, wrap=np.asarray):
    x, y, out = (np.full(37, value, np.float32) for value in (5, 3, 0))
    kernel(wrap(x), wrap(y), out=wrap(out))
    (value,) = set(out.tolist())
    return value


@pytest.mark.parametrize("point", POINTS)
def test_a_pass_runs_in_a_call(backend, point):
    x, y = np.arange(37, dtype=np.float32), np.full(37, 3, np.float32)
    kernel = adding()
    changed = kernel.configure(passes={point: [Replace()]})
    np.testing.assert_array_equal(backend.run_once(changed, x, y), x * y)
    np.testing.assert_array_equal(backend.run_once(kernel, x, y), x + y)


def test_the_stages_show_where_passes_ran(mock):
    passes = {point: [Replace()] for point in POINTS} | {"before-backend": ["cse"]}
    compiled = adding().configure(passes=passes).compile(*[tw.spec(8, "float32")] * 2)
    names = list(compiled.stages)
    order = ["tile-inline", "Replace", "tile-tiling", "Replace #2", "tile-mask-padding"]
    assert [name for name in names if name in order] == order
    assert names[names.index("cse") + 1] == Cuda.passes[0].name
    assert "arith.mulf" in compiled.stages["Replace"]
    assert "Replace" in compiled.timings.summary(100)
    with pytest.raises(tw.Error, match="past 'before-tiling'"):
        tw.from_ir(compiled.stages["tile-tiling"]).configure(passes=passes)(*[np.ones(8, "f")] * 3)


@pytest.mark.costly
@pytest.mark.parametrize("wrap", [np.asarray, CudaArray])
def test_options_and_closures_are_in_every_key(mock, wrap):
    def closing_over(name):
        class Local(Pass):
            def run_on_kernel(self, kernel):
                replace_additions(kernel, name)

        return Local()

    class ByHand(Pass):
        def __init__(self, name):
            self.replacement = name

        def run_on_kernel(self, kernel):
            replace_additions(kernel, self.replacement)

    kernel = adding().configure(tuning="quick")
    makers = closing_over, ByHand, lambda name: Replace(by=name)
    steps = [make(name) for make in makers for name in ("arith.mulf", "arith.subf")]
    kernels = [kernel.configure(passes={"after-tiling": [step]}) for step in steps]
    assert [result(each, wrap) for each in (kernel, *kernels, kernel)] == [8, *[15, 2] * 3, 8]


def test_an_equal_pass_finds_the_cache_and_its_remarks(mock, lowerings):
    for _ in range(2):
        kernel = adding().configure(passes={"before-tiling": [Replace()]})
        compiled = kernel.compile(*[tw.spec(8, "float32")] * 2)
        (found,) = [r for r in compiled._variant.compilation.remarks if r.origin == "Replace"]
        assert (found.message, found.spans[0].file) == ("this became arith.mulf", __file__)
    assert len(lowerings) == 1


@pytest.mark.costly
def test_the_key_follows_the_code_from_process_to_process(tmp_path):
    script = """if True:
        import math, sys
        sys.path.append(sys.argv[1])
        import helper
        from tilewright.compiler.fingerprints import fingerprint
        from tilewright.passes import Pass, ir
        class Mine(Pass):
            names: frozenset = frozenset("abcdef")
            def run(self, module):
                return helper.factor() * math.pi, ir.Value, module in {"x", "y", "z"}
        print(fingerprint([("before-tiling", Mine())]))
        helper.TABLE["a"] = 3
        print(fingerprint([("before-tiling", Mine())]))
        exec("def factor(): return TABLE['a'] + 1", vars(helper))
        print(fingerprint([("before-tiling", Mine())]))
    """
    (tmp_path / "helper.py").write_text("TABLE = {'a': 2}\ndef factor(): return TABLE['a']")
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, tmp_path], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert first == second
    assert len(set(first)) == 3


class Crash(Pass):
    def run_on_kernel(self, kernel):
        return {}["missing"]


class Refuse(Pass):
    def run_on_kernel(self, kernel):
        raise error_at(ops_named(kernel, "arith.addf")[0], "no sums")


class Overwrite(Pass):
    def run_on_kernel(self, kernel):
        (store,), load = ops_named(kernel, "tile.store"), ops_named(kernel, "tile.load")[0]
        store.operands[0] = load.operands[0]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Crash(), r"(?s)the pass 'Crash' raised KeyError: 'missing'\n +return \{\}"),
        (Refuse(), r"(?s)no sums \(in Refuse\).*x \+ y"),
        (Replace(by="arith.addi"), r"'arith.addi' op .* \(in Replace\)"),
        (Overwrite(), "the pass 'Overwrite' changed .* which it reads and writes"),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("wrap", [np.asarray, CudaArray])
def test_a_faulty_pass_is_named(mock, step, message, wrap):
    with pytest.raises(tw.Error, match=message):
        result(adding().configure(passes={"before-tiling": [step]}, warps=1, n=64), wrap)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": [Replace()]}, "passes cannot be"),
        ({"passes": {"early": []}}, "no point 'early'"),
        ({"passes": {"after-tiling": Replace()}}, "takes a list of passes"),
        ({"passes": {"after-tiling": [Replace]}}, "(?s)is not a pass.*an instance"),
        ({"passes": {"after-tiling": [type("Idle", (Pass,), {})()]}}, "'Idle' needs a `run`"),
        ({"passes": {"after-tiling": ["canonicalize"]}}, "out-of-bounds"),
        ({"passes": {"before-backend": ["no-such-pass"]}}, "cannot run 'no-such-pass'"),
        ({"interpret": "ptx"}, "interpret cannot be 'ptx'"),
    ],
    ids=range(8),
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(tw.Error, match=message):
        adding().configure(**options)


def test_an_axis_may_have_the_name_of_these_options(mock):
    kernel = tw.kernel("passes -> passes")(lambda x: -x).configure(passes=32)
    assert kernel.compile(tw.spec(99, "float32")).config["tiles"] == {"passes": 32}


def test_a_fused_function_keeps_the_passes_of_a_kernel():
    kernel = adding().configure(passes={"before-tiling": [Replace()]})
    x = np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(tw.fuse(lambda x: kernel(x, x) - 1)(x), x * x - 1)


@pytest.mark.costly
@pytest.mark.parametrize("options", [{}, {"n": 16, "splits": 1}, {"n": 16, "splits": 3}])
def test_lowered_ir_runs_on_the_cpu(rng, options):
    @tw.kernel("m [n] -> m")
    def log_sum_exp(x, *, scale):
        row_max = tl.max(x * scale, axis=-1)
        return row_max + tl.log(tl.sum(tl.exp(x * scale - row_max[:, None]), axis=-1))

    kernel, x = log_sum_exp.configure(interpret="lowered", **options), rng.random((201, 7), "f").T
    for scale in (0.5, -2.0):
        expected = np.log(np.exp(x * scale).sum(-1))
        np.testing.assert_allclose(kernel(x, scale=scale), expected, rtol=1e-5)


def test_lowered_ir_sums_in_the_order_of_its_tiles():
    """A running total in f32 loses the 1 beside 2**24. The source has no running total."""
    kernel = tw.kernel("[n] ->")(lambda x: tl.sum(x, axis=0)).configure(n=2, splits=1)
    x = np.array([2**24, 0, 1, 0, -(2**24), 0], np.float32)
    assert (kernel.configure(interpret="lowered")(x), kernel(x)) == (0, 1)
