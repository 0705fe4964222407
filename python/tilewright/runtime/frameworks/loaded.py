"""`loaded.torch` and `loaded.dynamo`: those modules if the user has imported them, or else `None`.

`torch.compile` takes a module's attribute as it is. It would copy all of `sys.modules`, and fail if
an import changed that meanwhile.
"""

import sys
from typing import Any

_MODULES = {"torch": "torch", "dynamo": "torch._dynamo"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    if (module := sys.modules.get(_MODULES[name])) is not None:
        globals()[name] = module  # Calls ask again and again, and this way round is slow.
    return module
