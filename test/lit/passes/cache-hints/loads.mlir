// RUN: tile-opt %s --tile-tiling='tiles=m:1,n:32' --tile-mask-padding --tile-cache-hints | FileCheck %s

!matrix = !tile.view<f32, [["m", "n"]]>
!row = !tile.view<f32, [["n"]]>
!whole = tensor<?x?xf32, ["m", "n"]>

// The first pass leaves `x` in the cache for the second, and every program reads `weight`.
// CHECK-LABEL: func.func @normalize
// CHECK:         scf.for
// CHECK:           "tile.load"({{.*}}) {operandSegmentSizes
// CHECK:         scf.for
// CHECK-DAG:       "tile.load"({{.*}}) {eviction_policy = "evict_first"{{.*}} -> tensor<1x32xf32>
// CHECK-DAG:       "tile.load"({{.*}}) {operandSegmentSizes{{.*}} -> tensor<32xf32>
func.func @normalize(%x: !matrix, %weight: !row, %out: !matrix) {
  %m = "tile.size"(%x) {axis = 0} : (!matrix) -> i64
  %n = "tile.size"(%x) {axis = 1} : (!matrix) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!matrix) -> !whole
  %1 = "tile.load"(%weight) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!row) -> tensor<?xf32, ["n"]>
  %2 = "tile.reduce"(%0) {combiner = "addf", axis = 1} : (!whole) -> tensor<?xf32, ["m"]>
  %3 = "tile.broadcast"(%2) {axes = [0]} : (tensor<?xf32, ["m"]>) -> !whole
  %4 = "tile.broadcast"(%1) {axes = [1]} : (tensor<?xf32, ["n"]>) -> !whole
  %5 = arith.divf %0, %3 : !whole
  %6 = arith.mulf %5, %4 : !whole
  "tile.store"(%out, %6) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!matrix, !whole) -> ()
  return
}
