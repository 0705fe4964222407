"""dialects/ is what the declarations give."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


def test_generated_files_are_current(tmp_path):
    runpy.run_path(str(ROOT / "tools" / "generate_dialects.py"))["main"](tmp_path)
    remedy = "run `tools/run python tools/generate_dialects.py`"
    assert contents(ROOT / "dialects") == contents(tmp_path), remedy
