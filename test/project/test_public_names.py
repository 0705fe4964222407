"""What is public stays supported, so a name becomes public only by joining public_names.txt."""

import inspect
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tilewright
from tilewright.core.functions import FUNCTIONS
from tilewright.tools import command

LISTING = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
LISTED = {
    owner: names for owner, *names in (paragraph.split() for paragraph in LISTING.split("\n\n")[1:])
}
for _module in ("tilewright.language", "tilewright.language.libdevice"):
    LISTED[_module] += FUNCTIONS.keys() - LISTED[_module]


@pytest.mark.parametrize("owner", LISTED)
def test_the_public_names_are_those_listed(owner):
    value = pkgutil.resolve_name(owner)
    if isinstance(value, type):
        inherited = dir(Exception if issubclass(value, Exception) else object)
        names = [name for name in dir(value) if not name.startswith("_") and name not in inherited]
    else:
        names = value.__all__
    assert sorted(names) == sorted(LISTED[owner])
    assert all(hasattr(value, name) for name in names)


def test_the_version_is_that_of_the_project(capsys):
    project = Path(__file__).parents[2] / "pyproject.toml"
    version = tomllib.loads(project.read_text(encoding="utf-8"))["project"]["version"]
    with pytest.raises(SystemExit, match="0"):
        command.main(["--version"])
    assert (tilewright.__version__, capsys.readouterr().out) == (version, f"tilewright {version}\n")


@pytest.mark.costly
def test_the_ops_are_loaded_on_first_use():
    code = (
        "import sys, tilewright as tw; print('tilewright.ops' in sys.modules, tw.ops.mm.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False mm\n"


@pytest.mark.parametrize("function", [tilewright.eval, tilewright.subs])
def test_self_is_no_keyword(function):
    assert inspect.signature(function).parameters["self"].kind is inspect.Parameter.POSITIONAL_ONLY
