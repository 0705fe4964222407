// RUN: tile-opt %s --tile-factor-scales --tile-mask-padding --tile-unpack --canonicalize | FileCheck %s

// A scale for each row leaves a dot of fp8.

// CHECK-LABEL: func.func @scaled
// CHECK: %[[PRODUCT:.*]] = "tile.dot"{{.*}}(tensor<16x32xf8E4M3FN>, tensor<32x32xf8E4M3FN>
// CHECK: arith.mulf %[[PRODUCT]]
func.func @scaled(
    %a: !tile.view<f8E4M3FN, [[16, 32]]>, %b: !tile.view<f8E4M3FN, [[32, 32]]>,
    %s: !tile.view<bf16, [[16]]>, %out: !tile.view<f32, [[16, 32]]>) {
  %0 = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f8E4M3FN, [[16, 32]]>) -> tensor<16x32xf8E4M3FN>
  %1 = "tile.load"(%b) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f8E4M3FN, [[32, 32]]>) -> tensor<32x32xf8E4M3FN>
  %2 = "tile.load"(%s) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<bf16, [[16]]>) -> tensor<16xbf16>
  %scale = "tile.broadcast"(%2) {axes = [0]} : (tensor<16xbf16>) -> tensor<16x32xbf16>
  %wide = arith.extf %0 : tensor<16x32xf8E4M3FN> to tensor<16x32xbf16>
  %lhs = arith.mulf %wide, %scale : tensor<16x32xbf16>
  %rhs = arith.extf %1 : tensor<32x32xf8E4M3FN> to tensor<32x32xbf16>
  %zero = arith.constant dense<0.0> : tensor<16x32xf32>
  %3 = "tile.dot"(%lhs, %rhs, %zero)
      : (tensor<16x32xbf16>, tensor<32x32xbf16>, tensor<16x32xf32>) -> tensor<16x32xf32>
  "tile.store"(%out, %3) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f32, [[16, 32]]>, tensor<16x32xf32>) -> ()
  return
}

// Four bits go into the fraction of 128, from which 128 + 8 is taken.

// CHECK-LABEL: func.func @unpacked
// CHECK: arith.constant 1.360000e+02 : bf16
// CHECK-NOT: itofp
// CHECK: arith.bitcast {{.*}} to tensor<16x16xbf16>
func.func @unpacked(%w: !tile.view<ui8, [[16, 16]]>, %out: !tile.view<f32, [[16, 16]]>) {
  %0 = "tile.load"(%w) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<ui8, [[16, 16]]>) -> tensor<16x16xi8>
  %low = arith.constant dense<15> : tensor<16x16xi8>
  %eight = arith.constant dense<8.0> : tensor<16x16xf32>
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %1 = arith.andi %0, %low : tensor<16x16xi8>
  %2 = arith.uitofp %1 : tensor<16x16xi8> to tensor<16x16xf32>
  %3 = arith.subf %2, %eight : tensor<16x16xf32>
  %4 = arith.truncf %3 : tensor<16x16xf32> to tensor<16x16xbf16>
  %5 = "tile.dot"(%4, %4, %zero)
      : (tensor<16x16xbf16>, tensor<16x16xbf16>, tensor<16x16xf32>) -> tensor<16x16xf32>
  "tile.store"(%out, %5) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f32, [[16, 16]]>, tensor<16x16xf32>) -> ()
  return
}
