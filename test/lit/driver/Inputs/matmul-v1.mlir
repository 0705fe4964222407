// IR in format version 1. Every later release must read this file as it is: do not edit it.

!a = !tile.view<f16, [["m", "k"]]>
!b = !tile.view<f16, [["k", "n"]]>
!c = !tile.view<f16, [["m", "n"]]>
!lhs = tensor<?x?xf16, ["m", "k"]>
!rhs = tensor<?x?xf16, ["k", "n"]>
!sums = tensor<?x?xf32, ["m", "n"]>
!product = tensor<?x?xf16, ["m", "n"]>
#rows = {alignment = 16, offset_bits = 32, size_multiples = [16, 16], strides = [unit, 1], stride_multiples = [16, 1]}

module attributes {tile.version = 1} {
  func.func @matmul(
      %a: !a {tile.name = "a", tile.facts = #rows},
      %b: !b {tile.name = "b", tile.facts = #rows},
      %c: !c {tile.name = "c", tile.facts = #rows})
      attributes {tile.small_indices, tile.config = {tiles = {m = 64, n = 64, k = 32}, warps = 4, stages = 2}} {
    %m = "tile.size"(%a) {axis = 0} : (!a) -> i64
    %k = "tile.size"(%a) {axis = 1} : (!a) -> i64
    %n = "tile.size"(%b) {axis = 1} : (!b) -> i64
    "tile.axis"(%m) {label = "m"} : (i64) -> ()
    "tile.axis"(%k) {label = "k"} : (i64) -> ()
    "tile.axis"(%n) {label = "n"} : (i64) -> ()
    %lhs = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!a) -> !lhs
    %rhs = "tile.load"(%b) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!b) -> !rhs
    %product = func.call @multiply(%lhs, %rhs) : (!lhs, !rhs) -> !product
    "tile.store"(%c, %product) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!c, !product) -> ()
    return
  }

  func.func private @multiply(%lhs: !lhs, %rhs: !rhs) -> !product {
    %zero = arith.constant 0.0 : f32
    %zeros = "tile.broadcast"(%zero) {axes = []} : (f32) -> !sums
    %sums = "tile.dot"(%lhs, %rhs, %zeros) : (!lhs, !rhs, !sums) -> !sums
    %product = arith.truncf %sums : !sums to !product
    return %product : !product
  }
}
