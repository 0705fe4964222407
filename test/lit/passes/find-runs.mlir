// RUN: tile-opt %s --tile-mask-padding --tile-find-runs --tile-lower-views=bulk-copies=true | FileCheck %s

// A tile of 16 lies in one page of 32, so it takes one lookup, and TMA copies its rows.

// CHECK-LABEL: func.func @paged
// CHECK: "tile.load"{{.*}} -> i64
// CHECK-NOT: "tile.load"
// CHECK: "tile.bulk_load"
#rows = {alignment = 16, stride_multiples = [8, 1], strides = [unit, 1]}
func.func @paged(
    %table: !tile.view<i64, [["j"]]>, %k: !tile.view<f16, [["t", 8]]> {tile.facts = #rows},
    %out: !tile.view<f16, [[16, 8]]>) attributes {tile.small_indices} {
  %tiles = arith.constant 100 : i64
  "tile.grid"(%tiles) ({
  ^bb0(%i: i64):
    %c16 = arith.constant 16 : i64
    %page = arith.constant dense<32> : tensor<16xi64>
    %start = arith.muli %i, %c16 : i64
    %starts = "tile.broadcast"(%start) {axes = []} : (i64) -> tensor<16xi64>
    %lanes = "tile.iota"() : () -> tensor<16xi64>
    %n = arith.addi %starts, %lanes : tensor<16xi64>
    %entry = arith.floordivsi %n, %page : tensor<16xi64>
    %slot = arith.remsi %n, %page : tensor<16xi64>
    %first = "tile.load"(%table, %entry) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
        : (!tile.view<i64, [["j"]]>, tensor<16xi64>) -> tensor<16xi64>
    %row = arith.addi %first, %slot : tensor<16xi64>
    %rows = "tile.broadcast"(%row) {axes = [0]} : (tensor<16xi64>) -> tensor<16x8xi64>
    %column = "tile.iota"() : () -> tensor<8xi64>
    %columns = "tile.broadcast"(%column) {axes = [1]} : (tensor<8xi64>) -> tensor<16x8xi64>
    %x = "tile.load"(%k, %rows, %columns) {operandSegmentSizes = array<i32: 1, 2, 0, 0>}
        : (!tile.view<f16, [["t", 8]]>, tensor<16x8xi64>, tensor<16x8xi64>) -> tensor<16x8xf16>
    "tile.store"(%out, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
        : (!tile.view<f16, [[16, 8]]>, tensor<16x8xf16>) -> ()
  }) : (i64) -> ()
  return
}
