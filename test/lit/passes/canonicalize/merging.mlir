// RUN: tile-opt %s --tile-canonicalize | FileCheck %s

!vector = !tile.view<f32, [["n"]]>
!whole = tensor<?xf32, ["n"]>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// x * s and s * x are one value, though each has its own load and broadcast. Their difference is
// not folded, for it has the out-of-bounds elements of x.
// CHECK-LABEL: func.func @written_twice
// CHECK:         "tile.load"
// CHECK-NOT:     "tile.load"
// CHECK:         %[[PRODUCT:.*]] = arith.mulf
// CHECK-NEXT:    arith.subf %[[PRODUCT]], %[[PRODUCT]]
func.func @written_twice(%x: !vector, %s: f32, %out: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %1 = "tile.broadcast"(%s) {axes = []} : (f32) -> !whole
  %2 = arith.mulf %0, %1 : !whole
  %3 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %4 = "tile.broadcast"(%s) {axes = []} : (f32) -> !whole
  %5 = arith.mulf %4, %3 : !whole
  %6 = arith.subf %2, %5 : !whole
  "tile.store"(%out, %6) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  return
}

// CHECK-LABEL: func.func @written_between
// CHECK-COUNT-2: "tile.load"
func.func @written_between(%x: !vector, %out: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %1 = arith.negf %0 : !whole
  "tile.store"(%x, %1) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  %2 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  "tile.store"(%out, %2) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  return
}
