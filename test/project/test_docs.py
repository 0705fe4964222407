"""The docs and the examples work as they are written."""

import ctypes.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.backends.cuda.backend import Cuda
from tilewright.compiler.compiler import Compiler
from tilewright.tools.options import _OPTIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/**/*.py"))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def read(path):
    return path.read_text(encoding="utf-8")


def run_script(path, folder):
    result = subprocess.run([sys.executable, path], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def script_of(page):
    """The page's Python blocks, each on the lines that it has in the page."""
    has_gpu = ctypes.util.find_library("cuda") is not None
    script = ""
    for block in PYTHON_BLOCK.finditer(page):
        if has_gpu or not re.search(r"\bcuda\b", block[1]):
            script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.costly
@each([page for page in PAGES if PYTHON_BLOCK.search(read(page))])
def test_python_blocks_run(path, tmp_path):
    script = tmp_path / f"page_{path.stem}.py"
    script.write_text(script_of(read(path)), encoding="utf-8")
    run_script(script, tmp_path)
    shown = re.findall(r"\]\(pictures/(.*?)\)", read(path))
    assert [name for name in shown if not (tmp_path / name).exists()] == []


@pytest.mark.costly
@each(EXAMPLES)
def test_example_runs(path, tmp_path):
    run_script(path, tmp_path)


@each([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(path), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(file).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_readme_lists_every_page():
    readme = read(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_option_of_tile_opt_is_documented():
    page = read(ROOT / "docs" / "tile-opt.md").replace("`-o", "`--output")
    assert [flag for flag in _OPTIONS if not re.search(f"`{flag}[`= ]", page)] == []


def test_the_table_of_passes_is_the_pipeline():
    page = read(ROOT / "docs" / "architecture.md")
    listed = re.findall(r"^\| `((?:convert-)?tile-[\w-]+)` \|", page, re.MULTILINE)
    steps = [stage.step for stage in Compiler(Cuda()).pipeline.stages]
    assert listed == [*dict.fromkeys(step.name for step in steps if not isinstance(step, str))]
