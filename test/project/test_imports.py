"""Imports run one way, and the heavy ones wait until they are needed."""

import ast
import functools
import graphlib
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

GLUE = "tilewright.pytorch", "tilewright.autograd", "tilewright.jax"

MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi"))
}


@functools.cache
def imported(module):
    """Each module of ours that `module` imports, also inside functions, with the place.

    Any function may load the glue for a framework, as only a call from that one gets there.
    """
    found, tree = {}, ast.parse(MODULES[module].read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                other = name if name in MODULES else name.rpartition(".")[0]
                is_glue = other.startswith(GLUE) and node not in tree.body
                if other in MODULES and not is_glue:
                    found[other] = f"{MODULES[module].relative_to(ROOT)}:{node.lineno}"
    return found


def part_of(module):
    """The file or folder of the package that holds `module`."""
    name = f"{module}.__init__".split(".")[1]
    return name if (PACKAGE / name).is_dir() or (PACKAGE / f"{name}.py").exists() else "__init__"


def imports_of(part):
    """Each part that `part` imports, with a place where it does."""
    own = (module for module in MODULES if part_of(module) == part)
    return {part_of(other): place for module in own for other, place in imported(module).items()}


@pytest.mark.costly
@pytest.mark.parametrize("stage", STAGES)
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


@pytest.mark.costly
def test_no_modules_import_each_other():
    """A module may use the package that it is part of, which Python has imported before it."""
    graph = {m: [o for o in imported(m) if not f"{m}.".startswith(f"{o}.")] for m in MODULES}
    graphlib.TopologicalSorter(graph).prepare()


def test_every_folder_is_a_stage_or_a_library():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders - set(STAGES) == {"ein", "jagged", "language", "ops", "visualization"}


@pytest.mark.costly
def test_importing_the_package_leaves_the_heavy_libraries_alone():
    code = "import sys, tilewright, tilewright.language; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tilewright.language" in modules
    assert {"jax", "matplotlib", "torch", "triton"}.isdisjoint(modules)


@pytest.mark.costly
def test_a_gradient_does_not_wait_for_dynamo():
    pytest.importorskip("torch")
    code = """
import sys, torch, tilewright.ops
tilewright.ops.silu(torch.ones(4, requires_grad=True)).sum().backward()
print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tilewright.autograd.kernels" in modules
    assert "torch._dynamo" not in modules
