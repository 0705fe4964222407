"""The passes that take a kernel to Triton's dialect, in order."""

from tilewright._passes.barriers import InsertBarriers
from tilewright._passes.base import Pass
from tilewright._passes.convert import ConvertToTriton
from tilewright._passes.guards import GuardSizes
from tilewright._passes.inline import Inline
from tilewright._passes.masking import MaskPadding
from tilewright._passes.narrow import NarrowIndices
from tilewright._passes.repack import Repack
from tilewright._passes.schedule import Schedule
from tilewright._passes.simplify import Simplify
from tilewright._passes.tiling import Tiling
from tilewright._passes.views import LowerViews

CLEAN_UP = "canonicalize,cse"

PIPELINE: tuple[Pass | str, ...] = (
    Inline(),
    Tiling(),
    MaskPadding(),
    Repack(),
    InsertBarriers(),
    LowerViews(),
    CLEAN_UP,
    GuardSizes(),
    Schedule(),
    Simplify(),
    CLEAN_UP,
    NarrowIndices(),
    f"sccp,{CLEAN_UP},loop-invariant-code-motion",
    ConvertToTriton(),
)
