// Tiling reorders accesses, so an array that is read and written in two orders stays in one tile.

// RUN: tile-opt %s --tile-tiling=tiles=n:32 | FileCheck %s

!vector = !tile.view<f32, [["n"]]>
!whole = tensor<?xf32, ["n"]>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// CHECK-LABEL: func.func @in_place
// CHECK-NOT:     "tile.assert"
// CHECK:         "tile.grid"(%{{.*}}) ({
func.func @in_place(%x: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %1 = arith.negf %0 : !whole
  "tile.store"(%x, %1) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  return
}

// CHECK-LABEL: func.func @reversed_in_place
// CHECK:         "tile.assert"({{.*}}) {message = "n must be at most 32"}
// CHECK:         "tile.grid"() ({
// CHECK-NOT:       scf.for
func.func @reversed_in_place(%x: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %reversed = "tile.slice"(%x) {axis = 0, start = unit, stop = unit, step = -1} : (!vector) -> !vector
  %0 = "tile.load"(%reversed) {operandSegmentSizes = #load} : (!vector) -> !whole
  "tile.store"(%x, %0) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  return
}
