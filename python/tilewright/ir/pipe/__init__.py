"""The `pipe` dialect: partitions of warps, rings, barriers, and asynchronous copies and dots."""

from tilewright.ir.pipe.dialect import BarriersType, BufferType, FragmentType, Pipe, RingType
from tilewright.ir.pipe.dots import AwaitOp, DotOp, PackOp
from tilewright.ir.pipe.memory import AllocOp, DrainOp, LoadOp, ReadOp, SlotOp, StoreOp, WriteOp
from tilewright.ir.pipe.partitions import ArriveOp, InitOp, PartitionOp, SpecializeOp, WaitOp

__all__ = [
    "AllocOp",
    "ArriveOp",
    "AwaitOp",
    "BarriersType",
    "BufferType",
    "DotOp",
    "DrainOp",
    "FragmentType",
    "InitOp",
    "LoadOp",
    "PackOp",
    "PartitionOp",
    "Pipe",
    "ReadOp",
    "RingType",
    "SlotOp",
    "SpecializeOp",
    "StoreOp",
    "WaitOp",
    "WriteOp",
]
