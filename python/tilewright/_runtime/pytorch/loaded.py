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
    return sys.modules.get(_MODULES[name])
