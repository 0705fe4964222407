// RUN: tile-opt %s --tile-lower-views | FileCheck %s --implicit-check-not=arith.cmpi --implicit-check-not='"tile.index"'

!vector = !tile.view<f32, [["n"]]>
!tiles = !tile.view<f32, [["?"], [16]]>
!tile = !tile.view<f32, [[16]]>
!data = tensor<16xf32>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// The grid keeps the tile's index in range, so only the last tile's elements need a check.
// CHECK-LABEL: func.func @nothing_known
// CHECK-DAG:     "tile.stride"(%arg0)
// CHECK-DAG:     %[[POINTER:.*]] = "tile.address"(%arg0)
// CHECK:         "tile.grid"
// CHECK:           %[[INSIDE:.*]] = arith.cmpi slt
// CHECK:           "tile.store"(%[[POINTER]], %arg1, %{{.*}}, %[[INSIDE]]) {{.*}} tensor<16xi64>, tensor<16xi1>)
func.func @nothing_known(%x: !vector, %t: !data) attributes {tile.masked} {
  %tiles = "tile.tile"(%x) {shape = [16], strides = [-1], dilation = [1], floor_mode = false} : (!vector) -> !tiles
  %count = "tile.size"(%tiles) {axis = 0} : (!tiles) -> i64
  "tile.grid"(%count) ({
  ^bb0(%i: i64):
    %tile = "tile.index"(%tiles, %i) {positions = ["?"]} : (!tiles, i64) -> !tile
    "tile.store"(%tile, %t) {operandSegmentSizes = #store} : (!tile, !data) -> ()
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @facts
// CHECK-NOT:     "tile.stride"
// CHECK:         "tile.store"{{.*}} : (!tile.pointer<f32>, tensor<16xf32>, tensor<16xi32>) -> ()
func.func @facts(%x: !tile.view<f32, [[64]]> {tile.facts = {strides = [1], offset_bits = 32}}, %t: !data) attributes {tile.masked} {
  %tiles = "tile.tile"(%x) {shape = [16], strides = [-1], dilation = [1], floor_mode = false}
      : (!tile.view<f32, [[64]]>) -> !tile.view<f32, [[4], [16]]>
  %count = arith.constant 4 : i64
  "tile.grid"(%count) ({
  ^bb0(%i: i64):
    %tile = "tile.index"(%tiles, %i) {positions = ["?"]} : (!tile.view<f32, [[4], [16]]>, i64) -> !tile
    "tile.store"(%tile, %t) {operandSegmentSizes = #store} : (!tile, !data) -> ()
  }) : (i64) -> ()
  return
}

// Indices from data are checked at both ends, in 64 bits, before they are narrowed.
// CHECK-LABEL: func.func @indexed
// CHECK:         arith.cmpi sge, %arg1, {{.*}} : tensor<16xi64>
// CHECK:         arith.cmpi slt, %arg1, {{.*}} : tensor<16xi64>
// CHECK:         %[[OFFSET:.*]] = arith.trunci %arg1
// CHECK:         %[[MASK:.*]] = arith.andi %{{.*}}
// CHECK:         "tile.load"(%{{.*}}, %[[OFFSET]], %{{.*}}, %arg3) {eviction_policy = "evict_last"
func.func @indexed(%x: !vector {tile.facts = {strides = [1], offset_bits = 32}}, %at: tensor<16xi64>, %mask: tensor<16xi1>, %other: f32)
    -> !data attributes {tile.masked} {
  %0 = "tile.load"(%x, %at, %mask, %other) {eviction_policy = "evict_last", operandSegmentSizes = array<i32: 1, 1, 1, 1>}
      : (!vector, tensor<16xi64>, tensor<16xi1>, f32) -> !data
  return %0 : !data
}

// CHECK-LABEL: func.func @padding_is_not_read
// CHECK:         %[[INSIDE:.*]] = arith.cmpi sge
// CHECK:         "tile.load"(%{{.*}}, %{{.*}}, %[[INSIDE]])
func.func @padding_is_not_read(%x: !tile.view<f32, [[14]]>) -> !data attributes {tile.masked} {
  %padded = "tile.pad"(%x) {before = [2], after = [0]} : (!tile.view<f32, [[14]]>) -> !tile
  %0 = "tile.load"(%padded) {operandSegmentSizes = #load} : (!tile) -> !data
  return %0 : !data
}

// Flattening a packed array takes no division.
// CHECK-LABEL: func.func @packed
// CHECK-NOT:     div
// CHECK:         %[[ELEMENTS:.*]] = "tile.iota"
// CHECK-NOT:     div
// CHECK:         "tile.load"(%{{.*}}, %[[ELEMENTS]])
!matrix = !tile.view<f32, [[2, 8]]>
func.func @packed(%x: !matrix {tile.facts = {strides = ["packed", 1]}}) -> !data attributes {tile.masked} {
  %flat = "tile.flatten"(%x) {start = 0, stop = 2} : (!matrix) -> !tile
  %0 = "tile.load"(%flat) {operandSegmentSizes = #load} : (!tile) -> !data
  return %0 : !data
}
