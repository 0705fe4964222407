// RUN: tile-opt %s --split-input-file --tile-inline | FileCheck %s --implicit-check-not=call --implicit-check-not=private

// CHECK-LABEL: func.func @nested
// CHECK-SAME:    (%[[A:.*]]: f32, %[[B:.*]]: f32)
// CHECK-NEXT:    %[[AA:.*]] = arith.mulf %[[A]], %[[A]]
// CHECK-NEXT:    %[[BB:.*]] = arith.mulf %[[B]], %[[B]]
// CHECK-NEXT:    %[[SUM:.*]] = arith.addf %[[AA]], %[[BB]]
// CHECK-NEXT:    return %[[SUM]]
func.func @nested(%a: f32, %b: f32) -> f32 {
  %0 = call @norm(%a, %b) : (f32, f32) -> f32
  return %0 : f32
}
func.func private @norm(%x: f32, %y: f32) -> f32 {
  %0 = call @square(%x) : (f32) -> f32
  %1 = call @square(%y) : (f32) -> f32
  %2 = arith.addf %0, %1 : f32
  return %2 : f32
}
func.func private @square(%x: f32) -> f32 {
  %0 = arith.mulf %x, %x : f32
  return %0 : f32
}

// -----

// CHECK-LABEL: func.func @several_results
// CHECK-SAME:    (%[[A:.*]]: i64, %[[B:.*]]: i64)
// CHECK-NEXT:    %[[D:.*]] = arith.subi %[[A]], %[[B]]
// CHECK-NEXT:    return %[[D]], %[[A]], %[[B]]
func.func @several_results(%a: i64, %b: i64) -> (i64, i64, i64) {
  %0:3 = call @swap(%a, %b) : (i64, i64) -> (i64, i64, i64)
  return %0#2, %0#1, %0#0 : i64, i64, i64
}
func.func private @swap(%x: i64, %y: i64) -> (i64, i64, i64) {
  %0 = arith.subi %x, %y : i64
  return %y, %x, %0 : i64, i64, i64
}

// -----

// A call in a region, to a helper that takes a view and has a region of its own.
// CHECK-LABEL: func.func @regions
// CHECK-SAME:    (%[[X:.*]]: !tile.view<f32, {{.*}}>, %[[N:.*]]: i64, %[[P:.*]]: i1)
// CHECK:         "tile.grid"(%[[N]])
// CHECK:           %[[T:.*]] = "tile.load"(%[[X]])
// CHECK-NEXT:      scf.if %[[P]]
// CHECK-NEXT:        "tile.store"(%[[X]], %[[T]])
!view = !tile.view<f32, [[4]]>
func.func @regions(%x: !view, %n: i64, %p: i1) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    func.call @rewrite(%x, %p) : (!view, i1) -> ()
  }) {operandSegmentSizes = array<i32: 1>} : (i64) -> ()
  return
}
func.func private @rewrite(%v: !view, %p: i1) {
  %t = "tile.load"(%v) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> tensor<4xf32>
  scf.if %p {
    "tile.store"(%v, %t) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!view, tensor<4xf32>) -> ()
  }
  return
}

// -----

// Nothing is folded, merged or dropped, even where it is dead.
// CHECK-LABEL: func.func @unfolded
// CHECK-NEXT:    arith.constant 0
// CHECK-NEXT:    arith.muli
// CHECK-NEXT:    arith.constant 0
// CHECK-NEXT:    arith.muli
// CHECK-NEXT:    return
func.func @unfolded(%a: i32) {
  %0 = call @times_zero(%a) : (i32) -> i32
  %1 = call @times_zero(%a) : (i32) -> i32
  return
}
func.func private @times_zero(%x: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %0 = arith.muli %x, %zero : i32
  return %0 : i32
}

// -----

// A kernel stays when another one uses it. Unused helpers go, even recursive ones.
// CHECK-LABEL: func.func @inner
// CHECK-NEXT:    arith.negf
// CHECK-LABEL: func.func @outer
// CHECK-NEXT:    arith.negf
// CHECK-NOT:   func.func
func.func @inner(%a: f32) -> f32 {
  %0 = arith.negf %a : f32
  return %0 : f32
}
func.func @outer(%a: f32) -> f32 {
  %0 = call @inner(%a) : (f32) -> f32
  return %0 : f32
}
func.func private @declared()
func.func private @unused() {
  call @unused() : () -> ()
  return
}
