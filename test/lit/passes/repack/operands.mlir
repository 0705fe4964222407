// RUN: tile-opt %s --tile-tiling='tiles=m:64,n:64,k:32 splits=1' --tile-mask-padding -o %t

// Only b is unaligned. It is copied first, and then TMA reads both.
// RUN: tile-opt %t --tile-repack=always --tile-lower-views | FileCheck %s --implicit-check-not=tile.alloc
// CHECK:      %[[SCRATCH:.*]] = "tile.alloc"
// CHECK:      "tile.address"(%arg1)
// CHECK:      "tile.grid"
// CHECK:        %[[MOVED:.*]] = "tile.load"
// CHECK:        "tile.store"(%{{.*}}, %[[MOVED]],
// CHECK-DAG:  %[[A:.*]] = "tile.describe"(%arg0)
// CHECK-DAG:  %[[B:.*]] = "tile.describe"(%[[SCRATCH]])
// CHECK:      "tile.grid"
// CHECK:        "tile.bulk_load"(%[[A]],
// CHECK:        "tile.bulk_load"(%[[B]],

// The kernel's config says no.
// RUN: tile-opt %t --tile-repack | diff - %t

!a = !tile.view<f16, [["m", "k"]]>
!b = !tile.view<f16, [["k", "n"]]>
!c = !tile.view<f32, [["m", "n"]]>
!lhs = tensor<?x?xf16, ["m", "k"]>
!rhs = tensor<?x?xf16, ["k", "n"]>
!sums = tensor<?x?xf32, ["m", "n"]>
#aligned = {alignment = 16, strides = [unit, 1], stride_multiples = [8, 1]}

func.func @matmul(%a: !a {tile.facts = #aligned}, %b: !b {tile.facts = {alignment = 2, strides = [unit, 1]}}, %c: !c)
    attributes {tile.small_indices, tile.config = {repack = false}} {
  %m = "tile.size"(%a) {axis = 0} : (!a) -> i64
  %k = "tile.size"(%a) {axis = 1} : (!a) -> i64
  %n = "tile.size"(%b) {axis = 1} : (!b) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%k) {label = "k"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %lhs = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!a) -> !lhs
  %rhs = "tile.load"(%b) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!b) -> !rhs
  %zero = arith.constant 0.0 : f32
  %zeros = "tile.broadcast"(%zero) {axes = []} : (f32) -> !sums
  %sums = "tile.dot"(%lhs, %rhs, %zeros) : (!lhs, !rhs, !sums) -> !sums
  "tile.store"(%c, %sums) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!c, !sums) -> ()
  return
}
