"""What an op has to say about itself."""

import pytest

from tilewright.ir import tile
from tilewright.ir.declare import Operand


def test_a_missing_rule_is_an_error_when_the_op_is_declared():
    with pytest.raises(
        TypeError, match=r"median must declare `indexing`, `stream`.*`out_of_bounds=`, its eff"
    ):

        class MedianOp(tile.TileOp, name="median"):
            source: Operand
