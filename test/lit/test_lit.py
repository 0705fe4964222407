"""Each lit test as one pytest test."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
SCRIPTS = sysconfig.get_path("scripts")
TESTS = sorted(
    str(path.relative_to(ROOT)) for path in ROOT.rglob("*.mlir") if "Inputs" not in path.parts
)


@pytest.mark.costly
@pytest.mark.parametrize("name", TESTS)
def test_lit(name, tmp_path):
    missing = [t for t in ("lit", "FileCheck", "tile-opt") if not shutil.which(t, path=SCRIPTS)]
    if missing:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"not installed: {', '.join(missing)}; `pip install '.[tests]'` adds them")
    command = [sys.executable, Path(SCRIPTS, "lit"), "-v", f"-Doutput={tmp_path}", ROOT / name]
    lit = subprocess.run(command, capture_output=True, text=True)
    if lit.returncode or "PASS: tilewright" not in lit.stdout:
        pytest.fail(lit.stdout + lit.stderr, pytrace=False)
