// RUN: tile-opt %s --tile-fuse | FileCheck %s

// The batch is an axis of the grid, so the dot has rank 2. The tanh follows the first dot rather
// than lead the second, and so both layers are the same kernel.
// CHECK-LABEL: func.func @fused_dot_tanh(
// CHECK:         "tile.grid"(%{{[0-9]+}}) ({
// CHECK:         %[[DOT:.*]] = "tile.dot"{{.*}} -> tensor<?x?xf32, ["n1", "n3"]>
// CHECK-NEXT:    math.tanh %[[DOT]]
// CHECK-NOT:   func.func @fused
// CHECK-LABEL: func.func @layers(
// CHECK:         %[[HIDDEN:.*]] = "tile.buffer"
// CHECK:         call @fused_dot_tanh(
// CHECK:         %[[OUT:.*]] = "tile.buffer"
// CHECK:         call @fused_dot_tanh(
// CHECK-DAG:     "tile.free"(%[[HIDDEN]])
// CHECK-NOT:     "tile.free"(%[[OUT]])
// CHECK:         return %[[OUT]]
!array = !tile.view<f32, [[3, 512, 512]]>
!whole = tensor<3x512x512xf32>
func.func @layers(%x: !array, %w: !array) -> !array attributes {tile.graph} {
  %zero = arith.constant 0.0 : f32
  %zeros = "tile.broadcast"(%zero) {axes = []} : (f32) -> !whole
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> !whole
  %1 = "tile.load"(%w) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> !whole
  %2 = "tile.dot"(%0, %1, %zeros) : (!whole, !whole, !whole) -> !whole
  %3 = math.tanh %2 : !whole
  %4 = "tile.dot"(%3, %1, %zeros) : (!whole, !whole, !whole) -> !whole
  %5 = math.tanh %4 : !whole
  %out = "tile.buffer"() {strides = [262144, 512, 1]} : () -> !array
  "tile.store"(%out, %5) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, !whole) -> ()
  return %out : !array
}
