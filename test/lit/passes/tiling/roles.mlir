// The role of each whole axis: parallel, streamed, resident or fixed.

// RUN: tile-opt %s --tile-tiling='tiles=m:4,n:32' | FileCheck %s --implicit-check-not='tensor<?' --implicit-check-not=tile.axis
// RUN: tile-opt %s --tile-tiling='tiles=m:4,n:32 resident=n' | FileCheck %s --check-prefix=RESIDENT

!matrix = !tile.view<f32, [["m", "n"]]>
!column = !tile.view<f32, [["m"]]>
!whole = tensor<?x?xf32, ["m", "n"]>
!rows = tensor<?xf32, ["m"]>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// CHECK-LABEL: func.func @pointwise
// CHECK-SAME:    tiles = {m = 4 : i64, n = 32 : i64}
// CHECK:         "tile.grid"(%{{.*}}, %{{.*}}) ({
// CHECK-NEXT:    ^bb0(%[[I:.*]]: i64, %[[J:.*]]: i64):
// CHECK-NOT:       scf.for
// CHECK:           %[[TILE:.*]] = "tile.index"(%{{.*}}, %[[I]], %[[J]])
// CHECK-NEXT:      "tile.load"(%[[TILE]])
// CHECK-NEXT:      math.exp {{.*}} : tensor<4x32xf32>
// CHECK:           "tile.index"(%{{.*}}, %[[I]], %[[J]])
// CHECK-NEXT:      "tile.store"
func.func @pointwise(%x: !matrix, %out: !matrix) {
  %m = "tile.size"(%x) {axis = 0} : (!matrix) -> i64
  %n = "tile.size"(%x) {axis = 1} : (!matrix) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !whole
  %1 = math.exp %0 : !whole
  "tile.store"(%out, %1) {operandSegmentSizes = #store} : (!matrix, !whole) -> ()
  return
}

// Elements meet once, after the loop.
// CHECK-LABEL: func.func @row_maximum
// CHECK:         %[[LOWEST:.*]] = arith.constant 0xFF800000 : f32
// CHECK:         "tile.grid"(%{{[0-9]+}}) ({
// CHECK:           %[[START:.*]] = "tile.broadcast"(%[[LOWEST]])
// CHECK:           %[[ELEMENTS:.*]] = scf.for {{.*}} iter_args(%[[BEST:.*]] = %[[START]]) -> (tensor<4x32xf32>)
// CHECK:             %[[TILE:.*]] = "tile.load"
// CHECK-NEXT:        arith.maximumf %[[BEST]], %[[TILE]]
// CHECK-NEXT:        scf.yield
// CHECK:           "tile.reduce"(%[[ELEMENTS]]) {{.*}} -> tensor<4xf32>

// RESIDENT-LABEL: func.func @row_maximum
// RESIDENT:         "tile.assert"({{.*}}) {message = "n must be at most 32"}
// RESIDENT:         "tile.grid"
// RESIDENT-NOT:       scf.for
// RESIDENT:           "tile.reduce"{{.*}} (tensor<4x32xf32>)
func.func @row_maximum(%x: !matrix, %out: !column) {
  %m = "tile.size"(%x) {axis = 0} : (!matrix) -> i64
  %n = "tile.size"(%x) {axis = 1} : (!matrix) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !whole
  %1 = "tile.reduce"(%0) {combiner = "maximumf", axis = 1} : (!whole) -> !rows
  "tile.store"(%out, %1) {operandSegmentSizes = #store} : (!column, !rows) -> ()
  return
}

// A streamed value that is needed twice is computed twice. A resident one is kept.
// CHECK-LABEL: func.func @softmax
// CHECK:         scf.for
// CHECK:           "tile.load"
// CHECK-NEXT:      math.exp
// CHECK:         %[[TOTAL:.*]] = "tile.reduce"
// CHECK:         %[[SUM:.*]] = "tile.mask"(%[[TOTAL]],
// CHECK:         scf.for
// CHECK-DAG:       "tile.load"
// CHECK-DAG:       math.exp
// CHECK-DAG:       "tile.broadcast"(%[[SUM]])
// CHECK:           arith.divf
// CHECK:           "tile.store"

// RESIDENT-LABEL: func.func @softmax
// RESIDENT:         "tile.load"
// RESIDENT-NOT:     {{tile.load|scf.for}}
// RESIDENT:         "tile.store"
func.func @softmax(%x: !matrix, %out: !matrix) {
  %m = "tile.size"(%x) {axis = 0} : (!matrix) -> i64
  %n = "tile.size"(%x) {axis = 1} : (!matrix) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !whole
  %1 = math.exp %0 : !whole
  %2 = "tile.reduce"(%1) {combiner = "addf", axis = 1} : (!whole) -> !rows
  %3 = "tile.broadcast"(%2) {axes = [0]} : (!rows) -> !whole
  %4 = arith.divf %1, %3 : !whole
  "tile.store"(%out, %4) {operandSegmentSizes = #store} : (!matrix, !whole) -> ()
  return
}

// A tile of coordinates starts where its tile does, and ends where the axis does.
// CHECK-LABEL: func.func @coordinates
// CHECK:         ^bb0(%[[I:.*]]: i64):
// CHECK-DAG:       "tile.iota"() : () -> tensor<4xi64>
// CHECK-DAG:       arith.muli %{{.*}}, %[[I]]
// CHECK:           %[[INSIDE:.*]] = arith.cmpi slt
// CHECK:           "tile.mask"(%{{.*}}, %[[INSIDE]])
func.func @coordinates(%out: !tile.view<i64, [["m"]]>, %n: i64) {
  %m = "tile.size"(%out) {axis = 0} : (!tile.view<i64, [["m"]]>) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.iota"() : () -> tensor<?xi64, ["m"]>
  "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!tile.view<i64, [["m"]]>, tensor<?xi64, ["m"]>) -> ()
  return
}
