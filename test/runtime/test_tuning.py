import json
import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import runtime_kernels as kernels
from support.mock_cuda import OUT_OF_MEMORY, CudaArray, Launch, compile_device
from tilewright.backends.cuda import triton
from tilewright.compiler.backend import OutOfResources
from tilewright.core.reporting import Progress
from tilewright.tools.command import main
from tilewright.tuning import records, tuner


def tuned_increment(level="full"):
    """It has a candidate for each number of warps."""
    return kernels.increment(block=1024, max_num_configs=3).configure(tuning=level)


def ones(size=1000):
    return CudaArray(np.ones(size, np.float32))


def tried(mock):
    """The warps of each candidate, in the model's order."""
    return list(dict.fromkeys(launch.function.warps for launch in mock.launches))


def test_an_update_in_place_happens_once(torch, device):
    x = torch.ones(1000, device=device)
    tuned_increment()(x)
    assert (x == 2).all()
    assert len(tw.tuning.results()[0].trials) == 3


def test_an_atomic_sum_happens_once(torch, device):
    def arrangement(x, total):
        x = x.tile((32,))
        return x, total.tile((1,)).expand(x.shape)

    def application(x, total):
        tl.atomic_add(total, tl.sum(x))

    kernel = tw.make(
        arrangement, application, (tw.Tensor(1), tw.Tensor(shape=(1,))), max_num_configs=3
    )
    total = torch.full((1,), 5.0, device=device)
    kernel.configure(tuning="full")(torch.ones(120, device=device), total)
    assert total.item() == 125
    assert len(tw.tuning.results()[0].trials) == 3


def test_scratch_copies_keep_alignment_and_aliasing(mock):
    memory = np.arange(401, dtype=np.float32)
    x, out = memory[1::2], memory[2::2]
    square = kernels.square(block=256, max_num_configs=2).configure(tuning="full")
    square(CudaArray(x), CudaArray(out))
    *trials, last = [launch.addresses for launch in mock.launches]
    assert sorted(last) == [x.ctypes.data, out.ctypes.data]
    assert trials
    for addresses in trials:
        (shift,) = {copy - original for copy, original in zip(addresses, last, strict=True)}
        assert shift != 0 == shift % 256
    np.testing.assert_array_equal(out, np.arange(1, 401, 2) ** 2)


def test_the_fastest_wins_for_its_bucket_of_sizes(mock, monkeypatch, lowerings):
    mock.microseconds = lambda launch: 100 - 10 * tried(mock).index(launch.function.warps)
    tuned_increment()(ones())
    fastest = tried(mock)[-1]
    (result,) = tw.tuning.results()
    assert result.config["warps"] == mock.launches[-1].function.warps == fastest
    assert [trial["microseconds"] for trial in result.trials] == [100, 90, 80]

    monkeypatch.setattr(records, "_tuned", {})
    mock.launches.clear()
    increment = tuned_increment()
    increment(ones(600))
    assert [launch.function.warps for launch in mock.launches] == [fastest]
    assert increment.compile(ones()).config["warps"] == fastest
    assert len(lowerings) == 3
    increment(ones(1028))
    assert len(tw.tuning.results()) == 2


def test_levels(mock, monkeypatch):
    def candidates(level):
        mock.launches.clear()
        kernels.increment(block=1024).configure(tuning=level)(ones())
        return len(tried(mock))

    monkeypatch.setattr(tuner, "QUICK_CANDIDATES", 2)
    assert candidates("quick") == 1, "so small a launch is not worth tuning"
    monkeypatch.setattr(tuner, "QUICK_MIN_BYTES", 0)
    assert [candidates(level) for level in ("off", "quick", "quick")] == [1, 2, 1]
    assert candidates("full") > 2


def test_the_model_is_asked_once_for_a_bucket(mock, monkeypatch):
    asked, ranked = [], tuner.ranked
    monkeypatch.setattr(tuner, "ranked", lambda *call: asked.append(None) or ranked(*call))
    for size in (1000, 996, 600):
        kernels.increment().configure(tuning="quick")(x := ones(size))
        assert (x.host == 2).all()
    assert len(asked) == 1


def test_an_axis_that_outgrows_the_tile_of_its_bucket(torch, device):
    def arrangement(x, out):
        return x.flatten().tile((-1,)), out.flatten().tile((-1,))

    def application(x, out):
        out = tl.sort(x)

    kernel = tw.make(arrangement, application, (tw.Tensor(2), tw.Tensor(2)))
    for shape in ((5, 5), (5, 7)):
        x = torch.randn(shape, device=device)
        kernel.configure(tuning="quick")(x, out := torch.empty_like(x))
        assert torch.equal(out.flatten(), x.flatten().sort().values)


def test_what_is_pinned_is_not_tuned(mock):
    tuned_increment().configure(warps=16)(ones())
    assert [launch.function.warps for launch in mock.launches] == [16]


def test_nothing_is_tuned_during_capture(mock):
    increment, x = tuned_increment(), ones()
    mock.graph = graph = []
    increment(x)
    mock.graph = None
    x.host[:] = 5
    (launch,) = graph
    launch()
    assert (x.host == 6).all()
    assert not tw.tuning.results()
    increment(x)
    assert tw.tuning.results()


def test_a_candidate_that_disagrees_is_dropped(mock):
    def is_faulty(launch):
        return launch.function.warps == tried(mock)[0]

    mock.run = lambda launch: None if is_faulty(launch) else Launch.run(launch)
    mock.microseconds = lambda launch: 1 if is_faulty(launch) else 10
    with pytest.warns(RuntimeWarning, match="disagrees") as caught:
        tuned_increment()(x := ones())
    assert (x.host == 2).all()
    assert caught[0].filename == __file__
    assert "disagrees" in tw.tuning.results()[0].trials[0]["dropped"]


def test_candidates_that_do_not_compile_are_dropped(mock, monkeypatch, caplog):
    faults = [tw.Error("the back end crashed"), OutOfResources("it does not fit")]

    def failing(source, target):
        try:
            raise faults.pop()
        except IndexError:
            return compile_device(source, target)

    monkeypatch.setattr(triton, "compile_device", failing)
    with caplog.at_level(logging.INFO), pytest.warns(RuntimeWarning, match="crashed"):
        tuned_increment()(x := ones())
    assert (x.host == 2).all()
    assert "does not fit" in caplog.text
    assert sum("dropped" in trial for trial in tw.tuning.results()[0].trials) == 2


def test_if_no_candidate_compiles_the_error_stands(mock, monkeypatch):
    def failing(source, target):
        raise tw.Error("the back end crashed")

    monkeypatch.setattr(triton, "compile_device", failing)
    with pytest.raises(tw.Error, match="crashed"):
        tuned_increment()(ones())


def test_with_no_memory_for_copies_the_model_decides(mock):
    mock.failures["cuMemAllocAsync"] = OUT_OF_MEMORY
    with pytest.warns(RuntimeWarning, match="no memory"):
        tuned_increment()(x := ones())
    assert (x.host == 2).all()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_progress_bar(mock, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(Progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    tuned_increment()(ones())
    assert bool(re.search(r"tuning increment \[#+\]", capsys.readouterr().err)) == is_terminal


def test_a_long_compilation_shows_that_it_is_alive(mock, monkeypatch, capsys):
    def slow(source, target):
        nonlocal shown
        while shown.count("compiling increment") < 5:  # Two starts, and then the clock's ticks.
            shown += capsys.readouterr().err
        return compile_device(source, target)

    shown = ""
    monkeypatch.setattr(Progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(Progress, "_TICK_SECONDS", 0.001)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(triton, "compile_device", slow)
    monkeypatch.setenv("TERM", "xterm")
    tuned_increment("off")(ones())
    assert capsys.readouterr().err.endswith("\r\x1b[K")


def test_shipped_results_are_used_with_tuning_off(mock, monkeypatch, tmp_path, capsys):
    mock.microseconds = lambda launch: 100 - 10 * tried(mock).index(launch.function.warps)
    tuned_increment()(ones())
    fastest, file = tried(mock)[-1], tmp_path / "tuned.json"
    monkeypatch.setattr(records, "_tuned", {})
    assert main(["tuning", "save", str(file)]) == main(["tuning", "list"]) == 0
    assert re.search(rf"\* .*'warps': {fastest}.*: 80.0 us", capsys.readouterr().out)
    tw.cache.clear()
    mock.launches.clear()
    assert tw.tuning.load(file) == 1
    tuned_increment("off")(ones())
    assert tried(mock) == [fastest]


def test_files_of_version_1_still_apply(mock):
    """Later releases must keep passing this with the files as they are, the key included."""
    here = Path(__file__).parent
    matmul = tw.from_ir((here.parent / "lit/driver/Inputs/matmul-v1.mlir").read_text())
    assert tw.tuning.load(here / "stored/tuning-v1.json") == 1
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 48 * 32)).astype(np.float16)
    a, b, out = a.reshape(48, 32), b.reshape(32, 48), np.zeros((48, 48), np.float16)
    matmul.configure(tuning="off")(*map(CudaArray, (a, b, out)))
    (launch,) = mock.launches
    assert (launch.function.warps, launch.function.stages, launch.programs) == (2, 8, 2 * 3)
    np.testing.assert_array_equal(out, a @ b)


def test_a_loaded_result_that_no_longer_applies_is_reported(mock, monkeypatch, tmp_path):
    tuned_increment()(ones())
    tw.tuning.save(file := tmp_path / "tuned.json")
    saved = json.loads(file.read_text())
    monkeypatch.setattr(records, "_tuned", {})
    for changes, message in [
        ({"key": "of another kernel"}, "increment: a loaded tuning result .* does not apply"),
        ({"config": {"tiles": {"gone": 8}}}, "no longer applies: this kernel has no tile 'gone'"),
        ({"config": {"tiles": {"gone": 8}}}, "no longer applies"),  # No cached choice hides it.
    ]:
        file.write_text(json.dumps(saved | {"results": [saved["results"][0] | changes]}))
        tw.tuning.load(file)
        with pytest.warns(RuntimeWarning, match=message) as caught:
            tuned_increment("off")(x := ones())
        assert (x.host == 2).all()
        assert [warning.filename for warning in caught] == [__file__]


def document(**changes):
    result = {"name": "k", "card": "c", "sizes": {}, "level": "full", "trials": [], "key": "0"}
    entries = [{**result, "config": {}, **changes}]
    return json.dumps({"format": "tilewright-tuning", "version": 1, "results": entries})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a tuning file"),
        ("[" * 100_000, "not a tuning file"),
        ('{"format": "other"}', "not a tuning file"),
        (
            '{"format": "tilewright-tuning", "version": 2}',
            "version 2, but this release reads up to 1",
        ),
        ('{"format": "tilewright-tuning", "version": true}', "must be a positive integer"),
        (document(key=3), "needs a str named 'key'"),
        (document(config={"warps": 3}), "warps cannot be 3"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(tw.Error, match=message):
        tw.tuning.load(tmp_path / "file")
    assert not tw.tuning.results()


@pytest.mark.parametrize("function", [tw.tuning.load, tw.tuning.save])
@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_a_bad_path_is_refused(function, path):
    with pytest.raises(tw.Error, match="expected the path of a file"):
        function(path)


@pytest.mark.parametrize(
    "options",
    [{"warps": 3}, {"stages": 0}, {"persistent": 1}, {"tuning": "fast"}, {"tiles": 3}, {"m": 2.0}],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(tw.Error, match="cannot be"):
        kernels.increment().configure(**options)


def test_an_unknown_tile_is_refused_with_the_known_ones():
    with pytest.raises(tw.Error, match=r"(?s)no tile 'wraps'.*warps"):
        kernels.increment().configure(wraps=4)(np.zeros(4))


def test_several_warps_limit_the_tuner(mock):
    tuned_increment()(ones())  # Its result must not serve the limited kernel.
    mock.launches.clear()
    limited = kernels.increment(block=1024, num_warps=(1, 32)).configure(tuning="full")
    limited(x := ones())
    assert sorted(tried(mock)) == [1, 32]
    assert limited.configure(warps=2).compile(x).config["warps"] == 2
    assert limited.configure(warps=2).configure(stages=(5, 7)).compile(x).config["stages"] in (5, 7)


@pytest.mark.costly
def test_a_thousand_sizes_cost_a_handful_of_compiles(mock, lowerings):
    increment = kernels.increment().configure(tuning="quick")
    for size in (*range(1, 34), *range(34, 1001, 23)):
        increment(ones(size))
    assert len(lowerings) <= 3
