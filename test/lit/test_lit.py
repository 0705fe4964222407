"""Each lit test as one pytest test. A single parallel run of lit serves all that are selected."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
TESTS = sorted(
    str(path.relative_to(ROOT)) for path in ROOT.rglob("*.mlir") if "Inputs" not in path.parts
)


@pytest.fixture(scope="session")
def lit_results(request, tmp_path_factory):
    scripts = sysconfig.get_path("scripts")
    missing = [t for t in ("lit", "FileCheck", "tile-opt") if not shutil.which(t, path=scripts)]
    if missing:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"not installed: {', '.join(missing)}; `pip install '.[tests]'` adds them")
    selected = [
        ROOT / item.callspec.params["name"]
        for item in request.session.items
        if "lit_results" in item.fixturenames
    ]
    folder = tmp_path_factory.mktemp("lit")
    report = folder / "results.json"
    lit = subprocess.run(
        [sys.executable, Path(scripts, "lit"), f"-Doutput={folder}", "-o", report, *selected],
        capture_output=True,
        text=True,
    )
    assert report.exists(), lit.stdout + lit.stderr
    tests = json.loads(report.read_text())["tests"]
    return {test["name"].partition(" :: ")[2]: test for test in tests}


@pytest.mark.parametrize("name", TESTS)
def test_lit(name, lit_results):
    result = lit_results[name]
    if result["code"] != "PASS":
        pytest.fail(f"{result['code']}\n{result['output']}", pytrace=False)
