"""The passes of a compilation in order, and how far along them a module is."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.passes.barriers import InsertBarriers
from tilewright.passes.base import Pass
from tilewright.passes.canonicalize import Canonicalize
from tilewright.passes.expand import Expand
from tilewright.passes.folding import FormFolds
from tilewright.passes.gaps import ClearGaps
from tilewright.passes.guards import GuardSizes
from tilewright.passes.inline import Inline
from tilewright.passes.manager import step_name
from tilewright.passes.masking import MaskPadding
from tilewright.passes.merging import MergeAxes
from tilewright.passes.narrow import NarrowIndices
from tilewright.passes.quantized.scales import FactorScales
from tilewright.passes.quantized.unpacking import Unpack
from tilewright.passes.repack import Repack
from tilewright.passes.runs import FindRuns
from tilewright.passes.schedule import Schedule
from tilewright.passes.simplify import Simplify
from tilewright.passes.staging import StageProducts
from tilewright.passes.tiling import Tiling
from tilewright.passes.topk import LowerTopK
from tilewright.passes.unit_axes import DropUnitAxes
from tilewright.passes.views import LowerViews
from tilewright.passes.windows import FormWindows

Step: TypeAlias = Pass | str
"""A pass in Python, or a textual pipeline of upstream's."""


class Point(StrEnum):
    """Where a user's passes may run."""

    BEFORE_TILING = "before-tiling"
    AFTER_TILING = "after-tiling"
    BEFORE_BACKEND = "before-backend"


CLEAN_UP = "canonicalize,cse"
"""Only after masking, since upstream's passes do not know which elements are out of bounds."""

PIPELINE: tuple[Step | Point, ...] = (
    Inline(),
    Point.BEFORE_TILING,
    Expand(),
    Canonicalize(),
    FormWindows(),
    MergeAxes(),
    StageProducts(),
    FormFolds(),
    Tiling(),
    ClearGaps(),
    Point.AFTER_TILING,
    FactorScales(),
    MaskPadding(),
    LowerTopK(),
    Repack(),
    InsertBarriers(),
    FindRuns(),
    LowerViews(),
    DropUnitAxes(),
    CLEAN_UP,
    GuardSizes(),
    Schedule(),
    Simplify(),
    CLEAN_UP,
    Unpack(),
    NarrowIndices(),
    f"sccp,{CLEAN_UP},loop-invariant-code-motion",
    Point.BEFORE_BACKEND,
)
"""What every back end shares. Its own passes follow."""

STAGE = "tile.stage"
"""An attribute of a module: the last stage of ours that it has been through. It is optional."""

SOURCE = "source"
"""The stage before any pass."""


class Stage(NamedTuple):
    name: str
    """That of its step, with a number if the step comes again."""
    step: Step
    point: Point | None = None
    """Only a user's pass has one."""


class Pipeline:
    """Our passes, a back end's, and a user's at their points."""

    def __init__(
        self, backend_passes: Sequence[Step], user_passes: Sequence[tuple[Point, Step]] = ()
    ) -> None:
        runs = Counter({SOURCE: 1})

        def stage(step: Step, point: Point | None = None) -> Stage:
            runs[name := step_name(step)] += 1
            return Stage(name if runs[name] == 1 else f"{name} #{runs[name]}", step, point)

        # Ours are named first, so that their names do not depend on the user's.
        entries = [e if isinstance(e, Point) else stage(e) for e in (*PIPELINE, *backend_passes)]
        self.stages: list[Stage] = []
        self._ends = {SOURCE: 0}
        """How many stages have run by the end of each stage of ours, and of each point."""
        for entry in entries:
            if isinstance(entry, Point):
                self.stages += [stage(step, point) for point, step in user_passes if point is entry]
            else:
                self.stages.append(entry)
            self._ends[entry if isinstance(entry, Point) else entry.name] = len(self.stages)

    def remaining(self, module: ir.Module, until: str | None = None) -> list[Stage]:
        """The stages that `module` has yet to go through, up to a point or a stage."""
        reached = stage_of(module) or SOURCE
        if not isinstance(reached, str) or reached not in self._ends:
            remedy = "only the text of the stage 'source' carries over to another release"
            raise Error(f"the pipeline has no stage {reached!r}", remedy=remedy)
        start = self._ends[reached]
        if point := next((stage.point for stage in self.stages[:start] if stage.point), None):
            message = f"this IR has been through {reached}, so it is past '{point}'"
            raise Error(message, remedy="start from an earlier stage, or leave out those passes")
        return self.stages[start : None if until is None else self._ends[until]]

    def note(self, module: ir.Module, step: Step) -> None:
        """Keep the stage of `module` true after `step` was run on it by hand."""
        if (reached := stage_of(module)) is None:
            return
        name, upcoming = step_name(step), self.remaining(module)[:1]
        if upcoming and step_name(upcoming[0].step) == name:
            set_stage(module, upcoming[0].name)
        elif reached == SOURCE or (isinstance(step, Pass) and name in self._ends):
            del module.operation.attributes[STAGE]


def stage_of(module: ir.Module) -> str | None:
    reached: str | None = get_attribute(module.operation, STAGE)
    return reached


def set_stage(module: ir.Module, name: str) -> None:
    module.operation.attributes[STAGE] = to_attribute(name)
