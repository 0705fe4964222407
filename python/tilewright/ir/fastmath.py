"""Upstream's `fastmath` flags, by which a pass tells a back end what is safe."""

from typing import Literal, TypeAlias

from tilewright.core.mlir import ir

Flag: TypeAlias = Literal["afn", "arcp"]
"""A result may be approximate, and an exponential flush to 0. A division may use a reciprocal."""


def allow(op: ir.OpView, flag: Flag) -> None:
    op.attributes["fastmath"] = ir.Attribute.parse(f"#arith.fastmath<{flag}>")


def allows(op: ir.OpView, flag: Flag) -> bool:
    return "fastmath" in op.attributes and flag in str(op.attributes["fastmath"])
