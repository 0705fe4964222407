"""Small kernels for the runtime's tests. Each call makes a new one, which has launched nothing."""

import dataclasses

import tilewright as tw
import tilewright.language as tl
from tilewright.core.sources import Argument


def elementwise(application, arrays, scalars=0, block=None, **options):
    """Its parameters are `arrays` vectors, and then `scalars` numbers."""
    size = block or tw.block_size(32, 1024)
    tiled = [tw.Tensor(1).tile((size,)) for _ in range(arrays)]
    views = [*tiled, *(tw.Tensor(0) for _ in range(scalars))]
    names = application.__code__.co_varnames[: len(views)]
    application.__annotations__ = dict(zip(names, views, strict=True))
    return tw.jit(application, **options)


def add(**options):
    def add(x, y, out):
        out = x + y

    return elementwise(add, 3, **options)


def increment(**options):
    def increment(x):
        x += 1

    return elementwise(increment, 1, **options)


def scale(**options):
    def scale(x, out, factor):
        out = x * factor

    return elementwise(scale, 2, 1, **options)


def square(**options):
    def square(x, out):
        out = x * x

    return elementwise(square, 2, **options)


def add_matrices(block=16):
    def arrangement(x, y, out):
        return tuple(tensor.tile((block, block)) for tensor in (x, y, out))

    def application(x, y, out):
        out = x + y

    return tw.make(arrangement, application, [tw.Tensor(2) for _ in range(3)])


def matmul(block=32):
    def arrangement(a, b, c):
        c = c.tile((block, block))
        a = a.tile((block, block)).tile((1, -1)).expand((-1, c.shape[1]))
        a.dtype = a.dtype.squeeze(0)
        b = b.tile((block, block)).tile((-1, 1)).expand((c.shape[0], -1))
        b.dtype = b.dtype.squeeze(1)
        return a, b, c

    def application(a, b, c):
        total = tl.zeros(c.shape, dtype=tl.float32)
        for k in range(a.shape[0]):
            total += tl.dot(a[k], b[k])
        c = total

    return tw.make(arrangement, application, [tw.Tensor(2) for _ in range(3)])


def specialized_matmul(warps):
    """Two groups of consumers, which alternate with 4 warps, and share each tile with 8."""

    @tw.kernel("m [k], [k] n -> m n")
    def matmul(a, b):
        return tl.dot(a, b)

    options = {"warps": warps, "stages": 3, "persistent": True, "warp_specialize": True}
    return matmul.configure(m=16 * warps, n=64, k=32, **options)


_THROUGH_SCRATCH = """
!array = !tile.view<f32, [["m", "n"]]>
!tile_ = tensor<?x?xf32, ["m", "n"]>
func.func @through_scratch(%x: !array {tile.name = "x"}, %out: !array {tile.name = "out"}) {
  %one = arith.constant 1 : i64
  %m = "tile.size"(%x) {axis = 0} : (!array) -> i64
  %n = "tile.size"(%x) {axis = 1} : (!array) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %squares = "tile.alloc"(%m, %n) : (i64, i64) -> !array
  %doubles = "tile.alloc"(%m, %n) : (i64, i64) -> !array
  "tile.grid"(%one) ({
  ^bb0(%program: i64):
    %value = "tile.load"(%x) LOAD
    %square = arith.mulf %value, %value : !tile_
    %double = arith.addf %value, %value : !tile_
    "tile.store"(%squares, %square) STORE
    "tile.store"(%doubles, %double) STORE
  }) : (i64) -> ()
  "tile.grid"(%one) ({
  ^bb0(%program: i64):
    %square = "tile.load"(%squares) LOAD
    %double = "tile.load"(%doubles) LOAD
    %sum = arith.addf %square, %double : !tile_
    "tile.store"(%out, %sum) STORE
  }) : (i64) -> ()
  return
}
"""


def through_scratch():
    """`out = x * x + 2 * x`, in two grids with two scratch arrays between them."""
    load = "{operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> !tile_"
    store = "{operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, !tile_) -> ()"
    return tw.from_ir(_THROUGH_SCRATCH.replace("LOAD", load).replace("STORE", store))


class _Allocating:
    """A source whose parameter `out` is a new array, like its first."""

    def __init__(self, source):
        self._source, self.name = source, source.name

    def bind(self, args, kwargs):
        out = Argument(args[0].value)
        binding = self._source.bind(args, {**kwargs, "out": out})
        return dataclasses.replace(binding, results=list(binding.arguments).index(out))


def allocating(kernel):
    return tw.Kernel(_Allocating(kernel._traces.source))
