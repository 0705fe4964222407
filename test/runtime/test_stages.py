"""`tw.from_ir`, and that the text of each stage is all that is needed to go on from there."""

import re

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.mock_cuda import CudaArray
from tilewright.tools.tool import run as tile_opt


def doubled(x):
    return x + x


@tw.kernel("m [n] -> m [n]")
def softmax(x):
    return tl.softmax(doubled(x), axis=-1)


def expected(x):
    return (e := np.exp(2 * x)) / e.sum(-1, keepdims=True)


def our_stages(compiled):
    return {n: text for n, text in compiled.stages.items() if "func.func" in text}


def without_locations(ptx):
    return re.sub(
        r"(?ms)^\s*\.(loc|file)\b[^\n]*|//[^\n]*|^\$L__tmp\d+:|\.section.*", "", ptx
    ).split()


@pytest.fixture
def x(rng):
    return rng.standard_normal((5, 48), np.float32)


@pytest.mark.costly
def test_every_stage_goes_on_to_the_same_code(mock, x):
    stages = our_stages(softmax.configure(n=16).compile(x))
    assert len(stages) > 10
    for text in stages.values():
        assert (
            tw.from_ir(text).compile(x, x.copy()).stages.get(last := [*stages][-1], text)
            == (stages[last])
        )


@pytest.mark.costly
@pytest.mark.parametrize("stage", ["source", "tile-schedule"])
def test_the_ptx_is_that_of_the_call(x, stage, tmp_path, capfd):
    kernel = tw.kernel("m n -> m n")(doubled)
    compiled = kernel.compile(x, target="sm_80")
    (tmp_path / "stage.mlir").write_text(compiled.stages[stage])
    assert tile_opt([str(tmp_path / "stage.mlir"), "--emit=ptx"]) == 0
    again = tw.from_ir(compiled.stages[stage]).compile(x, x.copy())
    for ptx in (again.ptx, capfd.readouterr().out):
        assert without_locations(ptx) == without_locations(compiled.ptx)


@pytest.mark.costly
@pytest.mark.parametrize("stage", ["source", "tile-tiling", "convert-tile-to-triton"])
@pytest.mark.parametrize("wrap", [np.asarray, CudaArray])
def test_a_stage_runs(mock, x, stage, wrap):
    kernel, out = tw.from_ir(softmax.configure(n=16).compile(x).stages[stage]), np.empty_like(x)
    kernel(wrap(x), wrap(out))
    np.testing.assert_allclose(out, expected(x), rtol=1e-5)
    kernel(wrap(x), wrap(x))
    np.testing.assert_allclose(x, out, rtol=1e-5)
    out.flags.writeable = False
    with pytest.raises(tw.Error, match="writes 'out', which is read-only"):
        kernel(wrap(x), wrap(out))


@pytest.mark.costly
def test_the_source_takes_any_arrays_and_options(mock, x, rng):
    kernel = tw.from_ir(softmax.configure(n=16, warps=2).compile(x).stages["source"])
    other = rng.standard_normal((37, 3), np.float32).T
    kernel(CudaArray(other), CudaArray(out := np.empty_like(other)))
    np.testing.assert_allclose(out, expected(other), rtol=1e-5)
    config = kernel.configure(warps=8).compile(x, x.copy()).config
    assert (mock.launches[-1].function.warps, config["warps"], config["tiles"]["n"]) == (2, 8, 16)


@pytest.mark.costly
@pytest.mark.parametrize("wrap", [np.asarray, CudaArray])
def test_a_later_stage_refuses_what_it_was_not_made_for(mock, x, wrap):
    kernel = tw.from_ir(softmax.configure(n=64).compile(x).stages["tile-simplify"])
    for other, message in [
        (np.asfortranarray(x), "relies on stride packed along axis 0, but 'x'"),
        (x[:, :47].copy(), "relies on a multiple of 4 elements"),
        (x[:1], "relies on size of at least 2"),
    ]:
        with pytest.raises(tw.Error, match=message):
            kernel(wrap(other), wrap(np.empty(other.shape, np.float32)))
    sort = tw.kernel("m [n] -> m [n]")(lambda x: tl.sort(x)).compile(x[:, :4].copy())
    with pytest.raises(tw.Error, match="n must be at most 4"):
        tw.from_ir(sort.stages["tile-tiling"])(wrap(x), wrap(x.copy()))
    with pytest.raises(tw.Error, match="for sm_90, not sm_80"):
        kernel.compile(x, x, target="sm_80")
    with pytest.raises(tw.Error, match="has its config already"):
        kernel.configure(warps=2)(wrap(x), wrap(x))
    assert not mock.launches


def test_facts_are_written_once_and_only_where_they_say_something(mock, x):
    source = softmax.compile(x[:, :47].copy()).stages["source"]
    assert (source.count("alignment"), source.count("tile.facts = #facts")) == (1, 2)
    assert "multiples" not in source


def test_passes_run_by_hand_keep_the_stage_true(mock, x, tmp_path, capfd):
    stages, file = softmax.compile(x).stages, tmp_path / "stage.mlir"
    names = list(stages)
    file.write_text(stages[names[names.index("tile-mask-padding") - 1]])
    assert tile_opt([str(file), "--tile-mask-padding"]) == 0
    again = tw.from_ir(capfd.readouterr().out).compile(x, x.copy())
    assert again.stages["convert-tile-to-triton"] == stages["convert-tile-to-triton"]
    assert tile_opt([str(file), "--tile-mask-padding", "--tile-lower-views"]) == 0
    with pytest.raises(tw.Error, match="partly lowered"):
        tw.from_ir(capfd.readouterr().out)(x, x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"module {}", "IR is a string, not bytes"),
        ("", "one public function, not 0"),
        ("func.func @f() {\n  %0 = arith.addi %a\n}", r"(?s)<IR \w+>:2:.*arith.addi %a"),
        ("module attributes {tile.version = 2} {}", "format version 2"),
        ('module attributes {tile.stage = "x"} {func.func @f() {return}}', "no stage 'x'"),
        ('func.func @f(%a: f32 {tile.name = "a"}, %b: f32 {tile.name = "a"}) {return}', "two arg"),
        ("func.func @f(%a: memref<4xf32>) {return}", "cannot take a memref<4xf32>"),
        ("func.func @f(%a: f32 {tile.name = 3}) {return}", "must be a string"),
        ("func.func @f(%a: f32) -> f32 {return %a : f32}", "returns nothing"),
    ],
    ids=range(9),
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(tw.Error, match=message):
        tw.from_ir(text)()
