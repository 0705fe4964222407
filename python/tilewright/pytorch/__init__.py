"""The backend of `torch.compile(model, backend="tilewright")`, and its reports.

An installed package has an entry point for the backend. Importing this module also registers it.
"""

import torch._dynamo

from tilewright.pytorch.fx.backend import Report, backend, reports

__all__ = ["Report", "backend", "reports"]

if "tilewright" not in torch._dynamo.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, "tilewright")
