"""What each ATen op means, in the language."""

from tilewright.pytorch.fx.rules import casts, dots, elementwise, movement, reductions
from tilewright.pytorch.fx.rules.table import RESHAPES, RULES, VIEWS, Result, aten

__all__ = [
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
]
