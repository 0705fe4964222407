"""What each ATen op means, in the language."""

from tilewright.pytorch.fx.rules import casts, dots, elementwise, movement, reductions, windows
from tilewright.pytorch.fx.rules.table import BLANKS, RESHAPES, RULES, VIEWS, Result, aten

__all__ = [
    "BLANKS",
    "RESHAPES",
    "RULES",
    "VIEWS",
    "Result",
    "aten",
    "casts",
    "dots",
    "elementwise",
    "movement",
    "reductions",
    "windows",
]
