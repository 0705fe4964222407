"""The MLIR context, and its lock.

Loading a Python dialect on two threads at once crashes the bindings, so whoever touches IR holds
one lock. A context keeps every type, name and location that it has seen, so a new one takes over
from time to time. The old one goes with the last module that was made in it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.core import locks
from tilewright.core.mlir import interruptible, ir
from tilewright.ir import caching
from tilewright.ir.pipe import Pipe
from tilewright.ir.tile import Tile
from tilewright.ir.tt import Triton

DIALECTS = (Tile, Pipe, Triton)

USES_OF_A_CONTEXT = 500
"""About 100 compilations, beside which the 20 ms of a new context are nothing."""


class _Contexts:
    def __init__(self) -> None:
        self.entered: list[ir.Context] = []
        self._renew()

    def for_new_ir(self) -> ir.Context:
        if self.entered:
            return self.entered[-1]
        if self._uses >= USES_OF_A_CONTEXT:
            self._renew()
        self._uses += 1
        return self._newest

    def _renew(self) -> None:
        context = ir.Context(load_on_create_dialects=["arith", "func", "irdl", "math", "scf"])
        context.enable_multithreading(False)
        with context, ir.Location.unknown():
            for dialect in DIALECTS:
                dialect.load()
        self._newest, self._uses = context, 0
        caching.forget()


_contexts = _Contexts()  # On import, which keeps the first context out of a kernel's first call.


@contextmanager
def mlir_context(of: ir.Module | None = None) -> Iterator[ir.Context]:
    """Hold the lock and make a context current. Its holder may enter again, and keeps that one.

    A module that was made under an earlier hold has to be named, as `of`.
    """
    with locks.MLIR:
        context = _contexts.for_new_ir() if of is None else of.context
        _contexts.entered.append(context)
        try:
            with context, ir.Location.unknown(), interruptible():
                yield context
        finally:
            _contexts.entered.pop()
