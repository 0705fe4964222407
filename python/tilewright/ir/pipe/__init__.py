"""The `pipe` dialect: partitions of warps, rings, barriers, and asynchronous copies and dots."""

from tilewright.ir.pipe.dialect import BarriersType, BufferType, FragmentType, Pipe, RingType
from tilewright.ir.pipe.dots import AwaitOp, DotOp, FragmentOp
from tilewright.ir.pipe.memory import DrainOp, LoadOp, ReadOp, RingOp, SlotOp, StoreOp, WriteOp
from tilewright.ir.pipe.partitions import ArriveOp, BarriersOp, PartitionOp, SpecializeOp, WaitOp

__all__ = [
    "ArriveOp",
    "AwaitOp",
    "BarriersOp",
    "BarriersType",
    "BufferType",
    "DotOp",
    "DrainOp",
    "FragmentOp",
    "FragmentType",
    "LoadOp",
    "PartitionOp",
    "Pipe",
    "ReadOp",
    "RingOp",
    "RingType",
    "SlotOp",
    "SpecializeOp",
    "StoreOp",
    "WaitOp",
    "WriteOp",
]
