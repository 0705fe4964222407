"""The benchmark command, on tiny sizes. No time is looked at but those that a test makes up."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parents[2] / "benchmarks"


def command(*args):
    run = [sys.executable, FOLDER / "run.py", *args]
    return subprocess.run(run, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.mark.costly
def test_the_command_checks_and_times_the_rows_that_match(tmp_path):
    command("*silu", "--tiny", "--baselines", "eager", "--jobs", "1", "--out", tmp_path)
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert list(rows) == ["silu", "backward/silu"]
    for row in rows.values():
        assert [name for name, c in row["contenders"].items() if "us" in c] == [
            "tilewright",
            "eager",
        ]


def test_a_wrong_or_unwritten_result_is_not_timed(module):
    rows, measuring = module("rows"), module("measuring")

    def all_but_one(x):
        out = torch.empty_like(x)
        out[1:] = x[1:]
        return out

    baselines = {"eager": torch.clone, "eager/wrong": lambda x: x * 1.1}
    row = rows.Row(
        "copy", 1, (16,), lambda n: (rows.random(n),), all_but_one, torch.clone, baselines
    )
    entry = measuring.measure(row, ["tilewright", "eager"], True, {"bandwidth": 32})
    assert [name for name, c in entry["contenders"].items() if "us" in c] == ["eager"]
    assert "relative error of nan" in entry["contenders"]["tilewright"]["failed"]
    assert entry["floor_us"] == 2


@pytest.mark.costly
def test_the_report_is_drawn_from_json(tmp_path):
    def row(ours, *baselines, target=None):
        times = zip(("tilewright", "eager", "compile"), (ours, *baselines), strict=False)
        contenders = {name: {"us": us, "includes_host": False} for name, us in times}
        return {"target": target, "floor_us": 5, "contenders": contenders}

    rows = {"a": row(20, 30, 10, target=0.9), "sweep/b/1": row(10, 5), "sweep/b/2": row(10, 80)}
    rows |= {"cliffs/c/1": row(10, 4), "cliffs/c/2": row(25, 50), "cliffs/c/3": row(19, 10)}
    limits = {"bandwidth": 1, "peak": {"2": 1}}
    document = {"card": "A card", "limits": limits, "versions": {}, "tuning": "off", "rows": rows}
    (tmp_path / "run.json").write_text(json.dumps(document))
    table = command("--redraw", tmp_path / "run.json", "--out", tmp_path)
    assert "| a | 20.0 | compile 10.0 | 0.50 | 0.9 (missed) | 5.0 | eager 30.0 |" in table
    assert "the geometric mean is 2.00, and the worst is 0.50 at 1" in table
    assert [line for line in table.splitlines() if "is a cliff" in line] == [
        "- cliffs/c/1 is a cliff, at 0.40 of its baseline and 1.00 of its floor",
        "- cliffs/c/2 is a cliff, at 2.00 of its baseline and 0.40 of its floor",
    ]
    assert (tmp_path / "results.md").read_text() == table
    if importlib.util.find_spec("matplotlib"):
        assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_of_models_names_failures_and_large_errors(module):
    def row(ms, error, **others):
        ours = {"ms": ms, "errors": {"logits": error}}
        inductor = {"ms": 4, "errors": {"logits": 0.01}}
        return {"card": "A card", "contenders": {"tilewright": ours, "inductor": inductor} | others}

    rows = {"a": row(1, 0.02), "b": row(4, 0.03, eager={"failed": "Oops"}), "c": {"failed": "Late"}}
    table = module("models").table({"rows": rows, "dropout": False})
    assert "| a | 1.00 / 4.00 / - | 4.00 |" in table
    assert "The geometric mean is 2.00, and the worst is 1.00." in table
    assert [line for line in table.splitlines() if line.startswith("- ")] == [
        "- b: eager failed: Oops",
        "- b: our error in the logits is 0.03",
        "- c: the row failed: Late",
    ]
