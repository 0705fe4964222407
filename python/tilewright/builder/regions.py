"""Tracing a function of values into a region, before the op that will own it is known."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.builder.outlining import PLACEHOLDER
from tilewright.builder.shapes import strong
from tilewright.builder.tracing import Scope, current
from tilewright.builder.values import Value, as_value, define, partial_sizes_of, type_of
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import tile


class Region:
    """A block that takes values like `arguments`, and yields what `compute` makes of them."""

    def __init__(self, compute: Callable[..., Sequence[Value]], arguments: Sequence[Value]) -> None:
        tracer = current()
        types = [type_of(x.dtype, x.sizes) for x in arguments]
        self._holder = tracer.emit(PLACEHOLDER, regions=1, helper="region")
        places = [self._holder.location] * len(types)
        self.block = self._holder.regions[0].blocks.append(*types, arg_locs=places)
        with tracer.inside(self.block, Scope("region")):
            pairs = zip(self.block.arguments, arguments, strict=True)
            self.results = compute(
                *(define(new, x.dtype, x.sizes, x.partial_sizes) for new, x in pairs)
            )
            """For their types: they cannot be used outside."""
            tracer.emit(tile.YieldOp, [], [y.handle for y in self.results])

    def move_to(self, region: ir.Region) -> None:
        self.block.append_to(region)
        self.discard()

    def discard(self) -> None:
        self._holder.erase()


def custom(
    compute: Callable[..., Sequence[Value]],
    pull_back: Callable[..., Sequence[Value]] | None,
    operands: Sequence[Value],
    **attributes: Any,
) -> list[Value]:
    """A `tile.custom`. `pull_back` takes the results' cotangents, the results and the operands."""
    regions = [body := Region(compute, operands)]
    if pull_back:
        regions.append(Region(pull_back, [*body.results, *body.results, *operands]))
    types = [type_of(y.dtype, y.sizes) for y in body.results]
    op = current().emit(tile.CustomOp, types, [x.handle for x in operands], **attributes)
    for region, place in zip(regions, op.regions, strict=False):
        region.move_to(place)
    pairs = zip(op.results, body.results, strict=True)
    return [define(new, y.dtype, y.sizes, partial_sizes_of([y, *operands])) for new, y in pairs]


def as_results(returned: object, source: str, *, keeps_weak: bool = False) -> list[Value]:
    """What the user's function `source` returned: a value, or a tuple of them."""
    if returned is None or (isinstance(returned, tuple | list) and not returned):
        raise Error(f"{source} gives nothing", remedy="return its results")
    values = map(as_value, returned if isinstance(returned, tuple | list) else [returned])
    return [value if keeps_weak else strong(value) for value in values]
