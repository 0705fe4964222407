// Upstream's passes act on the memory effects that the ops declare.

// RUN: tile-opt %s --cse --loop-invariant-code-motion | FileCheck %s --implicit-check-not='"tile.'

!view = !tile.view<f32, [[4]]>
!data = tensor<4xf32>

// CHECK-LABEL: func.func @pure_ops_merge_and_die
// CHECK-NEXT:    %[[SUM:.*]] = "tile.reduce"
// CHECK-NEXT:    return %[[SUM]], %[[SUM]]
func.func @pure_ops_merge_and_die(%x: !view, %t: !data) -> (f32, f32) {
  %a = "tile.reduce"(%t) {combiner = "addf", axis = 0} : (!data) -> f32
  %b = "tile.reduce"(%t) {combiner = "addf", axis = 0} : (!data) -> f32
  %size = "tile.size"(%x) {axis = 0} : (!view) -> i64
  %iota = "tile.iota"() : () -> tensor<4xi32>
  %unused = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  return %a, %b : f32, f32
}

// CHECK-LABEL: func.func @loads_merge_until_a_write
// CHECK-NEXT:    %[[A:.*]] = "tile.load"
// CHECK-NEXT:    "tile.store"
// CHECK-NEXT:    %[[C:.*]] = "tile.load"
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    %[[D:.*]] = "tile.load"
// CHECK-NEXT:    return %[[A]], %[[A]], %[[C]], %[[D]]
func.func @loads_merge_until_a_write(%x: !view, %t: !data) -> (!data, !data, !data, !data) {
  %a = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  %b = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  "tile.store"(%x, %t) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!view, !data) -> ()
  %c = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  "tile.barrier"() : () -> ()
  %d = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  return %a, %b, %c, %d : !data, !data, !data, !data
}

// CHECK-LABEL: func.func @effects_stay
// CHECK-COUNT-2: "tile.load"
// CHECK-COUNT-2: "tile.atomic"
// CHECK-NEXT:    "tile.assert"
// CHECK-NEXT:    "tile.print"
// CHECK-NEXT:    "tile.axis"
// CHECK-NEXT:    "tile.grid"
// CHECK:         "tile.launch"
func.func @effects_stay(%x: !view, %t: !data, %ok: i1, %n: i64) {
  %a = "tile.load"(%x) {volatile, operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  %b = "tile.load"(%x) {volatile, operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
  %c = "tile.atomic"(%x, %t) {kind = "add", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (!view, !data) -> !data
  %d = "tile.atomic"(%x, %t) {kind = "add", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (!view, !data) -> !data
  "tile.assert"(%ok) {message = "not ok"} : (i1) -> ()
  "tile.print"() {text = "here", unsigned = [], operandSegmentSizes = array<i32: 0, 0, 0, 0, 0, 0, 0, 0>} : () -> ()
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
  }) : (i64) -> ()
  "tile.launch"(%n) {kernel = "device", warps = 4, stages = 1} : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @tma
// CHECK-NEXT:    %[[BOX:.*]] = "tile.bulk_load"
// CHECK-NEXT:    "tile.bulk_store"(%{{.*}}, %[[BOX]],
// CHECK-NEXT:    "tile.bulk_store"(%{{.*}}, %[[BOX]],
func.func @tma(%d: !tile.descriptor<!data>, %i: i32) {
  %a = "tile.bulk_load"(%d, %i) : (!tile.descriptor<!data>, i32) -> !data
  %b = "tile.bulk_load"(%d, %i) : (!tile.descriptor<!data>, i32) -> !data
  "tile.bulk_store"(%d, %a, %i) {operandSegmentSizes = array<i32: 1, 1, 1>} : (!tile.descriptor<!data>, !data, i32) -> ()
  "tile.bulk_store"(%d, %b, %i) {operandSegmentSizes = array<i32: 1, 1, 1>} : (!tile.descriptor<!data>, !data, i32) -> ()
  return
}

// CHECK-LABEL: func.func @only_pure_ops_leave_a_loop
// CHECK-NEXT:    "tile.permute"
// CHECK-NEXT:    "tile.broadcast"
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      "tile.load"
// CHECK-NEXT:      arith.addf
// CHECK-NEXT:      "tile.store"
func.func @only_pure_ops_leave_a_loop(%x: !view, %s: f32, %n: i64) {
  scf.for %i = %n to %n step %n : i64 {
    %v = "tile.permute"(%x) {order = [0]} : (!view) -> !view
    %t = "tile.load"(%v) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> !data
    %splat = "tile.broadcast"(%s) {axes = []} : (f32) -> !data
    %sum = arith.addf %t, %splat : !data
    "tile.store"(%v, %sum) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!view, !data) -> ()
  }
  return
}
