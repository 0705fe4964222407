"""The process's one MLIR context.

Loading a Python dialect on two threads at once crashes the bindings, so there is a single
long-lived context, and whoever touches IR holds its lock.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright._core.mlir import ir
from tilewright._dialects.tile import Tile
from tilewright._dialects.tt import Triton

DIALECTS = (Tile, Triton)

_lock = threading.RLock()


def _new_context() -> ir.Context:
    context = ir.Context(load_on_create_dialects=["arith", "func", "irdl", "math", "scf"])
    context.enable_multithreading(False)
    with context, ir.Location.unknown():
        for dialect in DIALECTS:
            dialect.load()
    return context


_context = _new_context()  # On import, which keeps its 15 ms out of a kernel's first call.


@contextmanager
def mlir_context() -> Iterator[ir.Context]:
    """Hold the lock and make the context current. It may be entered again by its holder."""
    with _lock, _context as context, ir.Location.unknown():
        yield context
