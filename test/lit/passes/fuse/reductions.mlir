// RUN: tile-opt %s --tile-fuse | FileCheck %s
// RUN: tile-opt %s --tile-fuse=merge=false | FileCheck %s --check-prefix=APART

// The sum runs along the axis that its result is broadcast along. What it sums is computed once,
// and is stored from the same kernel.
// CHECK-LABEL: func.func @fused_exp_sum(
// CHECK:         %[[X:.*]] = "tile.load"
// CHECK-NEXT:    %[[E:.*]] = math.exp %[[X]] : tensor<?x?xf32, ["n0", "n1"]>
// CHECK-NEXT:    "tile.reduce"(%[[E]]) {{.*}} -> tensor<?xf32, ["n0"]>
// CHECK-NOT:     math.exp
// CHECK-COUNT-2: "tile.store"
// CHECK-LABEL: func.func @rows(
// CHECK:         call @fused_exp_sum
// CHECK-NOT:     call

// APART-LABEL: func.func @rows(
// APART:         call @fused_exp(
// APART:         call @fused_sum(
// APART:         call @fused(
!array = !tile.view<f32, [[512, 1024]]>
!whole = tensor<512x1024xf32>
func.func @rows(%x: !array) -> (!array, !array) attributes {tile.graph} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> !whole
  %1 = math.exp %0 : !whole
  %2 = "tile.reduce"(%1) {combiner = "addf", axis = 1} : (!whole) -> tensor<512xf32>
  %3 = "tile.broadcast"(%2) {axes = [0]} : (tensor<512xf32>) -> !whole
  %4 = arith.divf %1, %3 : !whole
  %a = "tile.buffer"() {strides = [1024, 1]} : () -> !array
  "tile.store"(%a, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, !whole) -> ()
  %b = "tile.buffer"() {strides = [1024, 1]} : () -> !array
  "tile.store"(%b, %4) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, !whole) -> ()
  return %a, %b : !array, !array
}
