"""The passes that take a kernel to Triton's dialect, in order."""

from tilewright.backends.cuda.triton.convert import ConvertToTriton
from tilewright.passes.barriers import InsertBarriers
from tilewright.passes.base import Pass
from tilewright.passes.canonicalize import Canonicalize
from tilewright.passes.folding import FormFolds
from tilewright.passes.guards import GuardSizes
from tilewright.passes.inline import Inline
from tilewright.passes.masking import MaskPadding
from tilewright.passes.narrow import NarrowIndices
from tilewright.passes.repack import Repack
from tilewright.passes.schedule import Schedule
from tilewright.passes.simplify import Simplify
from tilewright.passes.tiling import Tiling
from tilewright.passes.views import LowerViews

CLEAN_UP = "canonicalize,cse"

PIPELINE: tuple[Pass | str, ...] = (
    Inline(),
    Canonicalize(),
    FormFolds(),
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
