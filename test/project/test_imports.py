"""Imports run one way, and the heavy ones wait until they are needed."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "tilewright"
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
STAGES = re.findall(r"^\| `(\w+)/` \|", ARCHITECTURE, re.MULTILINE)
"""The folders of the table in the docs, highest first."""


def part_of(module):
    """The file or folder of the package that holds `module`."""
    name = f"{module}.__init__".split(".")[1]
    return name if (PACKAGE / name).is_dir() or (PACKAGE / f"{name}.py").exists() else "__init__"


def imports_of(part):
    """Each part that `part` imports, also inside functions, with a place where it does."""
    found = {}
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for module in (prefix + alias.name for alias in node.names):
                    if module.partition(".")[0] == "tilewright":
                        found[part_of(module)] = f"{path.relative_to(ROOT)}:{node.lineno}"
    return found


@pytest.mark.parametrize("stage", STAGES[STAGES.index("passes") :])
def test_a_stage_imports_only_those_below_it(stage):
    above = STAGES[: STAGES.index(stage)]
    reached, pending = {stage}, [stage]
    while pending:
        for part, place in imports_of(pending.pop()).items():
            assert part not in above, f"{stage} reaches {part} at {place}"
            # A public module is as high as the stages that it draws on.
            if part not in (*STAGES, *reached):
                reached.add(part)
                pending.append(part)


def test_every_folder_is_a_stage_or_a_library():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders - set(STAGES) == {"ein", "jagged", "language", "ops", "visualization"}


def test_importing_the_package_leaves_the_heavy_libraries_alone():
    code = "import sys, tilewright, tilewright.language; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tilewright.language" in modules
    assert {"matplotlib", "torch", "triton"}.isdisjoint(modules)
