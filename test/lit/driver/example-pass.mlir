// DEFINE: %{opt} = tile-opt %s --load-pass-plugin=%examples/reciprocal_pass.py
// RUN: %{opt} --divide-by-reciprocal --cse | FileCheck %s --check-prefixes=CHECK,EXACT
// RUN: %{opt} --divide-by-reciprocal=exact=false --cse | FileCheck %s --check-prefixes=CHECK,FAST

// CHECK:      %[[QUARTER:.*]] = arith.constant 2.500000e-01
// CHECK-NEXT: %[[QUARTERS:.*]] = "tile.broadcast"(%[[QUARTER]])
// CHECK-NEXT: arith.mulf %arg0, %[[QUARTERS]]
// EXACT-NEXT: arith.divf %arg1
// FAST-NEXT:  %[[FIFTH:.*]] = arith.constant 2.000000e-01
// FAST-NEXT:  arith.mulf %arg1, %[[FIFTH]]
// CHECK-NEXT: arith.divf %arg1, %arg1
func.func @divisions(%x: tensor<8xf32>, %y: f32) -> (tensor<8xf32>, f32, f32) {
  %four = arith.constant 4.0 : f32
  %five = arith.constant 5.0 : f32
  %fours = "tile.broadcast"(%four) {axes = []} : (f32) -> tensor<8xf32>
  %0 = arith.divf %x, %fours : tensor<8xf32>
  %1 = arith.divf %y, %five : f32
  %2 = arith.divf %y, %y : f32
  return %0, %1, %2 : tensor<8xf32>, f32, f32
}
