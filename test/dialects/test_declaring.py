"""What an op has to say about itself."""

import pytest

from tilewright.ir import tile
from tilewright.ir.declare import Operand


def test_an_op_must_say_what_it_does_with_overhang():
    with pytest.raises(TypeError, match=r"tile\.median must say what it does with overhang"):

        class MedianOp(tile.TileOp, name="median"):
            source: Operand
