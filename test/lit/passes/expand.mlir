// RUN: tile-opt %s --tile-expand | FileCheck %s

// CHECK-LABEL: func.func @square
// CHECK-SAME:    (%[[X:.*]]: tensor<4xf32>)
// CHECK-NEXT:    %[[Y:.*]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT:    return %[[Y]]
func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "tile.custom"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    %square = arith.mulf %a, %a : tensor<4xf32>
    "tile.yield"(%square) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>) -> ()
  }, {}) {kind = "Square", batch = 1, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
