// RUN: tile-opt %s --tile-form-folds | FileCheck %s

!vector = !tile.view<f32, [["n"]]>
!cell = !tile.view<f32, [[]]>
!whole = tensor<?xf32, ["n"]>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// The sum of 2 ** (min(x) - x) runs under the largest -x so far. Afterwards the kernel's own
// exponent is evaluated at the minimum.
// CHECK-LABEL: func.func @softmin
// CHECK:         %[[LOGITS:.*]] = arith.negf
// CHECK:         %[[STATES:.*]]:2 = "tile.fold"(%{{.*}}, %{{.*}}, %[[LOGITS]])
// CHECK:           "tile.reduce"{{.*}}maximumf
// CHECK-COUNT-2:   math.exp2
// CHECK:           "tile.yield"
// CHECK:           math.exp2
// CHECK:           "tile.yield"
// CHECK:         %[[MIN:.*]] = arith.negf %[[STATES]]#0
// CHECK:         arith.subf %[[MIN]], %[[MIN]]
// CHECK-NOT:     "tile.reduce"
// CHECK:         arith.mulf %[[STATES]]#1
func.func @softmin(%x: !vector, %out: !cell) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %low = "tile.reduce"(%0) {combiner = "minimumf", axis = 0} : (!whole) -> f32
  %1 = "tile.broadcast"(%low) {axes = []} : (f32) -> !whole
  %2 = arith.subf %1, %0 : !whole
  %3 = math.exp2 %2 : !whole
  %sum = "tile.reduce"(%3) {combiner = "addf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %sum) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}

// A minimum bounds no exp(x), so a running shift could overflow.
// CHECK-LABEL: func.func @wrong_end
// CHECK-NOT:     "tile.fold"
func.func @wrong_end(%x: !vector, %out: !cell) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %low = "tile.reduce"(%0) {combiner = "minimumf", axis = 0} : (!whole) -> f32
  %1 = "tile.broadcast"(%low) {axes = []} : (f32) -> !whole
  %2 = arith.subf %0, %1 : !whole
  %3 = math.exp %2 : !whole
  %sum = "tile.reduce"(%3) {combiner = "addf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %sum) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}
