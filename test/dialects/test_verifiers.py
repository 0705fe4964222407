"""The verifiers know every op, and refuse damaged IR with a located error."""

import random
import re
from pathlib import Path

import pytest

from tilewright.core.mlir import ir
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import to_spans
from tilewright.ir.tile import Tile

FOLDER = Path(__file__).parents[1] / "lit" / "dialect"
VALID = [FOLDER / f"{name}.mlir" for name in ("graph", "host", "memory", "tiles", "views")]
ATOM = re.compile(r'(?<![\w%^!.])(?:"(?!tile\.)[^"\n]*"|-?\d+(?![\w.])|\[[^][]*\]|true|false|unit)')
ODD_ATOMS = [
    *("0", "-1", "3", str(2**63 - 1), str(-(2**63)), "1.5", "true", "unit", "f32", "@f", "{}"),
    *('""', '"?"', r'"\FF"', "[]", "[[]]", "[0, 0]", "[unit]", '["?"]', "[1.5]", "[true]"),
]
ROUNDS = 200


def code_of(path):
    return re.sub(r"//.*", "", path.read_text(encoding="utf-8"))


def test_every_op_has_a_valid_example():
    code = "".join(map(code_of, VALID))
    names = [op.OPERATION_NAME for op in Tile.operations]
    assert [name for name in names if f'"{name}"' not in code] == []


@pytest.mark.costly
@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_damaged_ir_is_refused_at_a_place_or_survives_printing(path):
    rng, code = random.Random(path.stem), code_of(path)
    atoms = list(ATOM.finditer(code))
    refusals = []
    with mlir_context():
        for _ in range(ROUNDS):
            atom = rng.choice(atoms)
            damaged = code[: atom.start()] + rng.choice(ODD_ATOMS) + code[atom.end() :]
            try:
                text = str(ir.Module.parse(damaged))
            except ir.MLIRError as error:
                refusals.append(to_spans(error.error_diagnostics[0].location))
            else:
                assert str(ir.Module.parse(text)) == text
    assert len(refusals) > ROUNDS / 2
    assert all(refusals)
