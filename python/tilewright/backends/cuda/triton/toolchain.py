"""Which Triton is installed, found out without importing it."""

import importlib.util
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tilewright.core import locks
from tilewright.core.errors import Error
from tilewright.core.targets import Target

OLDEST = (3, 6)
NEWEST = (3, 9)

_TOOL_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_LIBDEVICE_PATH")
_SWITCHES = ("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_", "DISABLE_", "USE_IR_LOC")
"""How the variables start that change what Triton makes. The cache would not know of them."""

NEWER_PTXAS = "upgrade Triton, or set TRITON_PTXAS_BLACKWELL_PATH to the ptxas of a later CUDA"

_BLACKWELL = 100
_PTXAS = "backends/nvidia/bin/ptxas"
_PARTS = ("_C/libtriton.so", "backends/nvidia/compiler.py", _PTXAS, f"{_PTXAS}-blackwell")
_REMEDY = "run: pip install 'triton>={}.{},<{}.{}'".format(*OLDEST, NEWEST[0], NEWEST[1] + 1)


@cache
def _installation() -> tuple[Path, str] | None:
    """The package's folder, and its version."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        return None
    origin = Path(spec.origin)
    match = re.search(r"__version__ = ['\"](\d+\.\d+[^'\"]*)", origin.read_text(encoding="utf-8"))
    return (origin.parent, match[1]) if match else None


def triton_version() -> tuple[int, int]:
    if (installation := _installation()) is None:
        raise Error("compiling for a GPU needs Triton, which is not installed", remedy=_REMEDY)
    major, minor = map(int, re.findall(r"\d+", installation[1])[:2])
    if not OLDEST <= (major, minor) <= NEWEST:
        raise Error(f"Tilewright does not work with Triton {installation[1]}", remedy=_REMEDY)
    return major, minor


def toolchain_fingerprint() -> str:
    """Text that changes whenever the same IR could give another cubin."""
    tools = {name: _identity(os.environ[name]) for name in _TOOL_VARIABLES if name in os.environ}
    return f"{_installed_parts()} {tools}"


@cache
def _installed_parts() -> str:
    if (installation := _installation()) is None:
        return "no Triton"
    folder, version = installation
    files = [folder / part for part in _PARTS]
    return f"Triton {version} {[file.stat().st_size for file in files if file.exists()]}"


def _identity(tool: str) -> tuple[str, int, int] | None:
    try:
        path = Path(shutil.which(tool) or tool).resolve()
        status = path.stat()
    except OSError:
        return None
    return str(path), status.st_size, status.st_mtime_ns


def can_assemble(target: Target) -> bool:
    """Each supported Triton has a `ptxas` for the targets up to Hopper. Later ones vary."""
    if target.capability < _BLACKWELL or (installation := _installation()) is None:
        return True
    tool = os.environ.get(_TOOL_VARIABLES[1]) or f"{installation[0] / _PTXAS}-blackwell"
    known = _architectures(_identity(tool))
    return not known or target.name in known  # Compiling reports a tool that does not run.


@cache
def _architectures(tool: tuple[str, int, int] | None) -> set[str]:
    try:
        with locks.SPAWNING:
            text = tool and subprocess.run([tool[0], "--help"], capture_output=True).stdout
    except OSError:
        return set()
    return set(re.findall(r"sm_\d+", (text or b"").decode(errors="replace")))


def older_ptxas_remedy(cuda_major: int) -> str:
    """For a driver that is older than the `ptxas` that made a cubin."""
    installation = _installation()
    has_one = installation and triton_version() >= (3, 8)
    example = f", such as {installation[0] / _PTXAS}" if installation and has_one else ""
    return (
        f"upgrade the driver to one for CUDA {cuda_major}, or set TRITON_PTXAS_PATH and "
        f"TRITON_PTXAS_BLACKWELL_PATH to a ptxas of CUDA 12.9{example}"
    )


def worker_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _TOOL_VARIABLES or not name.startswith(_SWITCHES)
    }
