"""Finding passes. Defining one registers it, so there is no list to keep."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from tilewright import passes
from tilewright.core.errors import Error
from tilewright.passes.base import REGISTRY, expect_complete
from tilewright.tools.pipelines import DEFAULT_PIPELINE


def load_own_passes() -> None:
    """The back ends' have come with their modules."""
    for module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
        importlib.import_module(module.name)


def load_plugin(path: str) -> None:
    """Run a user's file, which may import the modules beside it, and check what it defines."""
    try:
        code = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot load passes from '{path}': {error.strerror}") from None
    known = dict(REGISTRY)
    module = ModuleType(f"tile_opt_plugin_{len(known)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(path).resolve().parent))
    exec(compile(code, path, "exec"), vars(module))

    added = {name: new for name, new in REGISTRY.items() if new is not known.get(name)}
    if not added:
        remedy = 'write `class MyPass(tilewright.passes.Pass, name="my-pass")`'
        raise Error(f"'{path}' defines no new pass", remedy=remedy)
    for name, new in added.items():
        if name in (*known, DEFAULT_PIPELINE):
            raise Error(f"'{path}' defines the pass '{name}' again", remedy="give it another name")
        expect_complete(new, f" of '{path}'")
