"""Where the time of a compilation went."""

import json

import numpy as np
import pytest

import tilewright as tw
from support.snippets import Snippet, compile_text, tensor
from tilewright.core import timings
from tilewright.core.timings import Stage, Timings

MLIR = """
===------------------------------------------------===
             ... Execution time report ...
===------------------------------------------------===
  Total Execution Time: 1.0000 seconds

  ----Wall Time----  ----Name----
    0.5000 ( 50.0%)  Inliner
    0.2000 ( 20.0%)    'tt.func' Pipeline
    0.1000 ( 10.0%)  CSE
    0.4000 ( 40.0%)  CSE
    1.0000 (100.0%)  Total
"""
LLVM = """
   ---User Time---   --User+System--   ---Wall Time---  --- Name ---
   0.1000 (100.0%)   0.1000 (100.0%)   1.0000 (100.0%)  Sinking #2
   0.1000 (100.0%)   0.1000 (100.0%)   1.0000 (100.0%)  Total
warning: something else
   ---User Time---   --System Time--   --User+System--   ---Wall Time---  --- Name ---
   0.3000 (100.0%)   0.2000 (100.0%)   0.5000 (100.0%)   3.0000 (100.0%)  DAG->DAG (2 rounds)
"""
BOTH = Timings([Stage("mlir", 0.5, 0.5, 1.0, (), MLIR), Stage("llvm", 0.4, 0.2, 4.0, (), LLVM)])


def copy_kernel():
    snippet, x = Snippet(), np.ones(64, np.float32)
    snippet.expect(f"arith.negf {snippet.load(x)} : {tensor(x)}", -x)
    return snippet


def test_mlir_report_sums_repeats_and_skips_nested_passes():
    records = [(r.name, r.wall_time, r.wall_percent) for r in BOTH[0].list_records()]
    assert records == [("Inliner", 0.5, 50), ("CSE", 0.5, 50)]


def test_llvm_report_follows_each_tables_columns():
    assert [tuple(vars(record).values()) for record in BOTH[1].list_top(2)] == [
        ("DAG->DAG (2 rounds)", 0.3, 0.2, 3.0, 75, 100, 75),
        ("Sinking", 0.1, 0.0, 1.0, 25, 0, 25),
    ]


def test_summary():
    assert BOTH.get_total_time() == 5
    assert [stage.name for stage in BOTH.list_longest_first()] == ["llvm", "mlir"]
    assert BOTH.summary(1).splitlines()[2:] == [
        "   0.5000    0.5000    1.0000   20.0%  mlir",
        "   0.0000    0.0000    0.5000   10.0%    Inliner",
        "   0.4000    0.2000    4.0000   80.0%  llvm",
        "   0.3000    0.2000    3.0000   60.0%    DAG->DAG (2 rounds)",
    ]


@pytest.mark.parametrize("count", [-1, "3", None])
def test_a_bad_count_is_refused(count):
    with pytest.raises(tw.Error, match="cannot list the top"):
        BOTH.summary(count)


def test_reports_are_stored_as_text_and_parsed_once_on_demand(monkeypatch):
    parsed = []
    monkeypatch.setattr(timings, "parse_report", lambda report: parsed.append(report) or ())
    restored = Timings.from_json(json.loads(json.dumps(BOTH.to_json())))
    assert (restored, restored.get_total_time(), parsed) == (BOTH, 5, [])
    restored[0].list_records()
    restored[0].list_top(1)
    assert parsed == [MLIR]


@pytest.mark.costly
def test_native_reports_are_opt_in(monkeypatch):
    def passes():
        stages = compile_text(copy_kernel().lowered()).timings
        assert all(stage.wall_time > 0 for stage in stages)
        return " ".join(record.name for stage in stages for record in stage.list_records())

    with tw.record_pass_timings():
        recorded = [passes()]
    assert passes() == "ptxas"
    monkeypatch.setenv("TILEWRIGHT_PASS_TIMINGS", "1")
    for names in [*recorded, passes()]:
        assert "TritonGPUCoalesce" in names
        assert "Instruction Selection" in names


def test_a_compiled_kernel_has_every_stage():
    snippet = copy_kernel()
    stages = snippet.kernel().compile(*snippet.arguments()).timings
    assert [stage.name for stage in stages][1:] == [
        "Tilewright passes",
        "Triton IR passes",
        "Triton GPU passes",
        "LLVM lowering and optimisation",
        "LLVM code generation",
        "ptxas",
    ]
    ours = stages[1].list_records()
    assert "convert-tile-to-triton" in [record.name for record in ours]
    assert sum(record.wall_percent for record in ours) == pytest.approx(100)
