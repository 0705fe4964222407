// RUN: tile-opt %s | tile-opt | FileCheck %s

!view = !tile.view<f32, [[4]]>
!descriptor = !tile.descriptor<tensor<16x16xf16>>

// CHECK-LABEL: func.func @views
// CHECK-SAME:    (%[[X:.*]]: !tile.view<f32, {{\[}}[4]]>, %[[AT:.*]]: tensor<4xi64>, %[[ON:.*]]: tensor<4xi1>, %[[OTHER:.*]]: f32)
func.func @views(%x: !view, %at: tensor<4xi64>, %on: tensor<4xi1>, %other: f32) {
  // CHECK-NEXT: %[[T:.*]] = "tile.load"(%[[X]]) {cache_modifier = ".cg",
  %t = "tile.load"(%x) {cache_modifier = ".cg", operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!view) -> tensor<4xf32>
  // CHECK-NEXT: "tile.load"(%[[X]], %[[AT]], %[[ON]], %[[OTHER]])
  %picked = "tile.load"(%x, %at, %on, %other) {operandSegmentSizes = array<i32: 1, 1, 1, 1>} : (!view, tensor<4xi64>, tensor<4xi1>, f32) -> tensor<4xf32>
  // CHECK-NEXT: "tile.store"(%[[X]], %[[T]], %[[ON]]) {eviction_policy = "evict_last",
  "tile.store"(%x, %t, %on) {eviction_policy = "evict_last", operandSegmentSizes = array<i32: 1, 1, 0, 1>} : (!view, tensor<4xf32>, tensor<4xi1>) -> ()
  // CHECK-NEXT: "tile.barrier"()
  "tile.barrier"() : () -> ()
  // CHECK-NEXT: "tile.atomic"(%[[X]], %[[T]], %[[AT]]) {kind = "add", {{.*}} ordering = "relaxed", scope = "cta"}
  %old = "tile.atomic"(%x, %t, %at) {kind = "add", ordering = "relaxed", scope = "cta", operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
      : (!view, tensor<4xf32>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// CHECK-LABEL: func.func @lowered
// CHECK-SAME:    (%[[P:.*]]: !tile.pointer<ui8>, %[[D:.*]]: !tile.descriptor<tensor<16x16xf16>>, %[[I:.*]]: i32)
func.func @lowered(%p: !tile.pointer<ui8>, %d: !descriptor, %i: i32) {
  // CHECK-NEXT: "tile.load"(%[[P]], %[[I]]) {{.*}} -> i8
  %byte = "tile.load"(%p, %i) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.pointer<ui8>, i32) -> i8
  // CHECK-NEXT: %[[BOX:.*]] = "tile.bulk_load"(%[[D]], %[[I]], %[[I]])
  %box = "tile.bulk_load"(%d, %i, %i) : (!descriptor, i32, i32) -> tensor<16x16xf16>
  // CHECK-NEXT: "tile.bulk_store"(%[[D]], %[[BOX]], %[[I]], %[[I]])
  "tile.bulk_store"(%d, %box, %i, %i) : (!descriptor, tensor<16x16xf16>, i32, i32) -> ()
  return
}
