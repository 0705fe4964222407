"""Along the jagged axis. A long row is cut into pieces, which programs take side by side."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import tilewright.language as tl
from tilewright import builder as build
from tilewright.api.notation import kernel
from tilewright.builder import Value, View
from tilewright.builder.arguments import scratch
from tilewright.builder.jagged_axes import JaggedArray, Row, Shares
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec, JaggedSpec
from tilewright.core.symbolic import Size
from tilewright.jagged._calls import declare, expect_jagged, public, sizes, written
from tilewright.runtime.jagged import Jagged

SHORTEST_PIECE = 1024
MOST_PIECES = 256
"""Of the total length. So no program has much more than its multiprocessor's share."""
PARTIALS_AT_ONCE = 32


@public
def sum(x: Any) -> Any:
    """Of each row. Integers and bools give int64."""
    return _reduce(expect_jagged(x), how="sum")


@public
def mean(x: Any) -> Any:
    """Of each row, and NaN for an empty one. Integers and bools give float64."""
    return _reduce(expect_jagged(x), how="mean")


@public
def max(x: Any) -> Any:
    """Of each row. An empty one gives -inf, or the least integer."""
    return _reduce(expect_jagged(x), how="max")


@public
def min(x: Any) -> Any:
    """Of each row. An empty one gives inf, or the greatest integer."""
    return _reduce(expect_jagged(x), how="min")


@public
def softmax(x: Any) -> Any:
    """Along the jagged axis."""
    x = expect_jagged(x)
    return x._like(_softmax(x), x.dim)


class _Piece(NamedTuple):
    """A program's part of a row. Its `program` is its place among the partial results."""

    program: Value
    row: Value
    whole: Row
    part: Row


class _Pieces:
    def __init__(self, x: JaggedArray, axis: int) -> None:
        self.rows, self.axis = x.rows, axis
        share = symbolic.floor_div(x.rows.total, MOST_PIECES)
        self.size: Size = symbolic.maximum(share, SHORTEST_PIECE)
        self.shares = Shares(x.rows, self.size)
        self.others = sizes(x.values.ndim - 1)

    def partials(self, name: str, dtype: DType) -> View:
        return scratch(name, [self.shares.programs, *self.others], dtype)

    @contextmanager
    def each(self) -> Iterator[_Piece]:
        with build.grid([self.shares.programs]) as (program,):
            row, number, _ = self.shares.of(program)
            whole = self.rows.at(row)
            first = whole.start + build.as_size(number) * self.size
            last = symbolic.minimum(first + self.size, whole.start + whole.length)
            part = Row(first, last, self.rows.total)
            self.rows.name_length("n", row, part.length)
            yield _Piece(program, row, whole, part)

    def view(self, values: View, piece: _Piece) -> View:
        """With the jagged axis first."""
        view = piece.part.of(values, self.axis, symbolic.variable("n"))
        return view.permute([self.axis, *(a for a in range(view.ndim) if a != self.axis)])

    def fold(
        self, how: str, row: Value, whole: Row, read: Callable[..., Value], *partials: View
    ) -> Value:
        """Combine what `read` makes of the partial results of a row. Even an empty one has one."""
        first = build.as_size(self.shares.first(row))
        count = symbolic.maximum(symbolic.ceil_div(whole.length, self.size), 1)
        own = Row(
            symbolic.minimum(symbolic.maximum(first, 0), self.shares.programs),
            0,
            self.shares.programs,
        )
        own = own._replace(last=own.first + count)
        tiles = [own.of(p, 0).tile((PARTIALS_AT_ONCE, *[-1] * len(self.others))) for p in partials]

        def iteration(index: Any) -> Value:
            loaded = (view[(index, *[0] * len(self.others))].load() for view in tiles)
            return build.reduce(how, read(*loaded), [0])

        iterations = symbolic.ceil_div(count, PARTIALS_AT_ONCE)
        result: Value = build.for_loop(
            1,
            iterations,
            1,
            lambda i, so_far: build.binary(how, so_far, iteration(i)),
            iteration(0),
        )
        return result


def _types(dtype: DType, how: str) -> tuple[DType, DType]:
    """Of the partial results, and of the result."""
    if how in ("max", "min"):
        return dtype, dtype
    if dtype.is_float:
        return dtypes.float64 if dtype == dtypes.float64 else dtypes.float32, dtype
    return (dtypes.int64, dtypes.int64) if how == "sum" else (dtypes.float64, dtypes.float64)


def _reduced(x: JaggedSpec, how: str) -> list[ArraySpec]:
    shape = x.dense(0).shape
    return [ArraySpec(shape[: x.dim] + shape[x.dim + 1 :], _types(x.values.dtype, how)[1])]


@written(_reduced)
def _reduce(spec: JaggedSpec, how: str) -> None:
    x, symbol = declare("x", spec), how if how in ("max", "min") else "+"
    pieces, (wide, dtype) = _Pieces(x, spec.dim - 1), _types(spec.values.dtype, how)
    out, partials = (
        build.array("out", [None, *pieces.others], dtype),
        pieces.partials("partials", wide),
    )
    with pieces.each() as piece:
        partials[piece.program] = build.reduce(
            symbol, pieces.view(x.values, piece).load().to(wide), [0]
        )
    with build.grid([x.rows.count]) as (row,):
        whole = x.rows.at(row)
        result = pieces.fold(symbol, row, whole, lambda partial: partial, partials)
        out[row] = result / build.from_size(whole.length) if how == "mean" else result


@written(lambda x: [ArraySpec(x.values.shape, x.values.dtype)])
def _softmax(spec: JaggedSpec) -> None:
    """A row of one piece is finished in the first grid, while the cache still has it."""
    if not (dtype := spec.values.dtype).is_float:
        raise Error(f"softmax takes floats, not {dtype}")
    x, wide = declare("x", spec), _types(dtype, "sum")[0]
    out, pieces = build.array("out", x.values.sizes, dtype), _Pieces(x, spec.dim - 1)
    x.rows.clear_gaps(out, spec.dim - 1)
    maxima, sums = pieces.partials("peaks", wide), pieces.partials("sums", wide)

    def finish(piece: _Piece, maximum: Value, total: Value) -> None:
        logits = pieces.view(x.values, piece).load().to(wide)
        pieces.view(out, piece).store(tl.exp(logits - maximum) * (1 / total))

    def is_cut(piece: _Piece) -> Value:
        return build.as_value(build.from_size(piece.whole.length)) > build.from_size(pieces.size)

    with pieces.each() as piece:
        logits = pieces.view(x.values, piece).load().to(wide)
        maximum = tl.max(logits, 0)
        total = tl.sum(tl.exp(logits - maximum), 0)

        def keep() -> None:
            maxima[piece.program], sums[piece.program] = maximum, total

        build.branch(is_cut(piece), keep, lambda: finish(piece, maximum, total))

    with pieces.each() as piece:

        def join() -> None:
            maximum = pieces.fold("max", piece.row, piece.whole, lambda own: own, maxima)

            def rescaled(own: Value, total: Value) -> Value:
                return tl.where(own == -float("inf"), 0, total * tl.exp(own - maximum))

            finish(piece, maximum, pieces.fold("+", piece.row, piece.whole, rescaled, maxima, sums))

        build.branch(is_cut(piece), join, lambda: None)


# Gradients that were derived from those two would follow their pieces, and be slower.


@_reduce.backward
def _(gradient: Any, x: Jagged, *, how: str, result: Any) -> Any:
    after = tuple(x.shape[x.dim + 1 :])
    if how in ("sum", "mean"):
        return _spread(x, gradient, e=after, is_mean=how == "mean")
    return _share_ties(x, result, gradient, e=after)


@_softmax.backward
def _(gradient: Any, x: Jagged, *, result: Any) -> Any:
    arrays = (x._like(values, x.dim) for values in (gradient, result))
    return _through_softmax(*arrays, e=tuple(x.shape[x.dim + 1 :]))


@kernel("b... n e..., b... e... -> b... n e...")
def _spread(x: Any, gradient: Any, *, is_mean: bool) -> Any:
    return (_wide(gradient) / tl.size("n") if is_mean else gradient).to(x.dtype)


@kernel("b... [n] e..., b... e..., b... e... -> b... [n] e...")
def _share_ties(x: Any, extreme: Any, gradient: Any) -> Any:
    is_extreme = x == extreme
    return tl.where(is_extreme, _wide(gradient) / tl.sum(is_extreme, 0), 0).to(x.dtype)


@kernel("b... [n] e..., b... [n] e... -> b... [n] e...")
def _through_softmax(gradient: Any, y: Any) -> Any:
    return _wide(y) * (gradient - tl.sum(gradient * _wide(y), 0))


def _wide(x: Any) -> Any:
    return x if x.dtype == tl.float64 else x.to(tl.float32)
