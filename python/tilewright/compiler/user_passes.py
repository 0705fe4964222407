"""A user's passes: what `configure` accepts, and what they may do to a kernel."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tilewright.analysis import accesses
from tilewright.compiler.fingerprints import fingerprint
from tilewright.compiler.pipeline import Point, Step
from tilewright.compiler.signature import Signature
from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir
from tilewright.core.places import is_ours
from tilewright.ir import tile
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import error_at
from tilewright.passes.base import Pass, expect_complete
from tilewright.passes.manager import run_passes, step_name, upstream_manager

_USAGE = 'write passes={"before-tiling": [MyPass()]}'


@dataclass(frozen=True)
class UserPasses:
    steps: tuple[tuple[Point, Step], ...] = field(default=(), compare=False)
    key: str = ""
    """What `fingerprint` gave when they were configured."""

    def fingerprint(self) -> str:
        """Of their code and options as they are now. It is empty if there are none."""
        return fingerprint([(str(p), step) for p, step in self.steps]) if self.steps else ""

    @property
    def last_point(self) -> Point | None:
        return self.steps[-1][0] if self.steps else None

    def updated(self, given: object) -> Self:
        """With the passes of `given` in place of those at the points that it names."""
        if not isinstance(given, Mapping):
            raise Error(f"passes cannot be {given!r}", remedy=_USAGE)
        for point, steps in given.items():
            if point not in list(Point):
                remedy = f"use one of {', '.join(Point)}"
                raise Error(f"the pipeline has no point {point!r}", remedy=remedy)
            if not isinstance(steps, list | tuple):
                raise Error(f"'{point}' takes a list of passes, not {steps!r}", remedy=_USAGE)
        steps = tuple(
            (point, _checked(step, point))
            for point in Point
            for step in given.get(point, [own for at, own in self.steps if at is point])
        )
        return type(self)(steps, type(self)(steps).fingerprint())


def _checked(step: object, point: Point) -> Step:
    if isinstance(step, str):
        if point is not Point.BEFORE_BACKEND:
            message = f"upstream's '{step}' could let out-of-bounds elements reach a result"
            raise Error(message, remedy=f"run it '{Point.BEFORE_BACKEND}', where they are masked")
        with mlir_context():
            upstream_manager(step)
    elif not isinstance(step, Pass):
        is_class = isinstance(step, type) and issubclass(step, Pass)
        remedy = "pass an instance of it" if is_class else "derive it from tilewright.passes.Pass"
        raise Error(f"{step!r} is not a pass", remedy=remedy)
    else:
        expect_complete(type(step))
    return step


def run_user_pass(module: ir.Module, step: Step, point: Point) -> None:
    """Run a pass, and hold it to what the runtime has checked the call against."""
    name, (signature, read, written) = step_name(step), _interface(module, point)
    try:
        run_passes(module, [step])
        now = _interface(module, point)
    except Error as error:
        if not error.message.endswith(f"(in {name})"):
            error.message += f" (in {name})"
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_ours(f.filename)]
        spans = [Span(f.filename, f.lineno or 1, (f.colno or 0) + 1) for f in frames[:-4:-1]]
        message = f"the pass '{name}' raised {type(error).__name__}: {error}"
        raise Error(message, spans=spans) from error
    if now[0] != signature or not (now[1] <= read and now[2] <= written):
        message = f"the pass '{name}' changed the kernel's arguments, or which it reads and writes"
        raise error_at(tile.only_kernel(module), message, "the call was checked against those")


def _interface(module: ir.Module, point: Point) -> tuple[Signature, set[int], set[int]]:
    """Once views are lowered, the IR no longer says which arguments it reads and writes."""
    kernel, signature = tile.only_kernel(module), Signature.of(module)
    arguments = set() if point is Point.BEFORE_BACKEND else set(range(len(kernel.arguments)))
    read = arguments and arguments & accesses.read_arguments(kernel)
    return signature, read, arguments and arguments & accesses.written_arguments(kernel)
