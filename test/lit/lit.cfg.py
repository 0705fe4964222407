"""lit's configuration. `lit test/lit` runs these tests, and so does pytest."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import lit.formats

config, lit_config = globals()["config"], globals()["lit_config"]
here = Path(__file__).parent

config.name = "tilewright"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = lit_config.params.get("output", str(here.parents[1] / "build" / "lit"))

# tile-opt and FileCheck are those of the Python that runs lit.
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["OPENBLAS_NUM_THREADS"] = "1"
if "PYTHONPATH" in os.environ:
    config.environment["PYTHONPATH"] = os.environ["PYTHONPATH"]

config.substitutions.append(("%examples", str(here.parents[1] / "examples")))
config.substitutions.append(("%python", sys.executable))
config.substitutions.append(("%dialects", str(here.parents[1] / "dialects")))
config.substitutions.append(("%fails", f"sh {shlex.quote(str(here / 'fails.sh'))}"))
