// The tiles of jagged rows take the rows' place in the grid, or each program loops over its row.

// RUN: tile-opt %s --tile-tiling='tiles=n:64' | FileCheck %s --implicit-check-not='"tile.ragged"'

!values = !tile.view<f32, [[6400]]>
!offsets = !tile.view<i64, [[101]]>
!sums = !tile.view<f32, [[100]]>
!row = !tile.view<f32, [["n"]]>
!whole = tensor<?xf32, ["n"]>
#pick = array<i32: 1, 1, 0, 0>

// There are total / 64 + rows programs. Each searches for its row, and stops if it has no tile.
// CHECK-LABEL: func.func @spread
// CHECK:         %[[TILES:.*]] = arith.floordivsi %c6400_i64{{[_0-9]*}}, %c64_i64
// CHECK:         %[[MOST:.*]] = arith.addi %[[TILES]], %c100_i64
// CHECK:         %[[PROGRAMS:.*]] = arith.muli %[[MOST]]
// CHECK:         "tile.grid"(%[[PROGRAMS]])
// CHECK:           scf.while
// CHECK:             "tile.load"(%arg1, {{.*}} -> tensor<32xi64>
// CHECK:           scf.if
// CHECK-NOT:         scf.for
// CHECK:             "tile.store"{{.*}} tensor<64xf32>) -> ()
func.func @spread(%x: !values, %offsets: !offsets) {
  %one = arith.constant 1 : i64
  %rows = arith.constant 100 : i64
  %total = arith.constant 6400 : i64
  "tile.grid"(%rows) ({
  ^bb0(%i: i64):
    %next = arith.addi %i, %one : i64
    %start = "tile.load"(%offsets, %i) {operandSegmentSizes = #pick} : (!offsets, i64) -> i64
    %stop = "tile.load"(%offsets, %next) {operandSegmentSizes = #pick} : (!offsets, i64) -> i64
    %row = "tile.segment"(%x, %start, %stop) {axis = 0, start = "?", stop = "?"} : (!values, i64, i64) -> !row
    %n = "tile.size"(%row) {axis = 0} : (!row) -> i64
    "tile.axis"(%n) {label = "n"} : (i64) -> ()
    "tile.ragged"(%offsets, %i, %rows, %total) {label = "n"} : (!offsets, i64, i64, i64) -> ()
    %0 = "tile.load"(%row) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!row) -> !whole
    %1 = arith.negf %0 : !whole
    "tile.store"(%row, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!row, !whole) -> ()
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @streamed
// CHECK:         "tile.grid"(%c100_i64{{[_0-9]*}})
// CHECK-NOT:       scf.while
// CHECK:           scf.for
// CHECK:             "tile.load"{{.*}} -> tensor<64xf32>
func.func @streamed(%x: !values, %offsets: !offsets, %out: !sums) {
  %one = arith.constant 1 : i64
  %rows = arith.constant 100 : i64
  %total = arith.constant 6400 : i64
  "tile.grid"(%rows) ({
  ^bb0(%i: i64):
    %next = arith.addi %i, %one : i64
    %start = "tile.load"(%offsets, %i) {operandSegmentSizes = #pick} : (!offsets, i64) -> i64
    %stop = "tile.load"(%offsets, %next) {operandSegmentSizes = #pick} : (!offsets, i64) -> i64
    %row = "tile.segment"(%x, %start, %stop) {axis = 0, start = "?", stop = "?"} : (!values, i64, i64) -> !row
    %n = "tile.size"(%row) {axis = 0} : (!row) -> i64
    "tile.axis"(%n) {label = "n"} : (i64) -> ()
    "tile.ragged"(%offsets, %i, %rows, %total) {label = "n"} : (!offsets, i64, i64, i64) -> ()
    %0 = "tile.load"(%row) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!row) -> !whole
    %sum = "tile.reduce"(%0) {combiner = "addf", axis = 0} : (!whole) -> f32
    "tile.store"(%out, %sum, %i) {operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (!sums, f32, i64) -> ()
  }) : (i64) -> ()
  return
}
