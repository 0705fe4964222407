// RUN: tile-opt %s --tile-mask-padding | FileCheck %s --implicit-check-not=arith.select

!three = !tile.view<f32, [[3]]>
!ten = !tile.view<f32, [[10]]>
!tiles = !tile.view<f32, [[3], [4]]>
!tile = !tile.view<f32, [[4]]>
!four = tensor<4xf32>
#load = array<i32: 1, 0, 0, 0>

// CHECK-LABEL: func.func @last_iteration_is_partial
// CHECK:         scf.for {{.*}} iter_args(%[[OLD:[a-z0-9]+]] = %arg1
// CHECK:           %[[DATA:.*]] = arith.cmpi slt
// CHECK:           %[[NEW:.*]] = arith.mulf %[[OLD]],
// CHECK-NEXT:      %[[KEPT:.*]] = arith.select %[[DATA]], %[[NEW]], %[[OLD]]
// CHECK:           scf.yield %[[KEPT]]
func.func @last_iteration_is_partial(%x: !ten, %ones: !four) -> !four {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %tiles = "tile.tile"(%x) {shape = [4], strides = [-1], dilation = [1], floor_mode = false} : (!ten) -> !tiles
  %product = scf.for %i = %c0 to %c3 step %c1 iter_args(%old = %ones) -> !four : i64 {
    %tile = "tile.index"(%tiles, %i) {positions = ["?"]} : (!tiles, i64) -> !tile
    %0 = "tile.load"(%tile) {operandSegmentSizes = #load} : (!tile) -> !four
    %new = arith.mulf %old, %0 : !four
    scf.yield %new : !four
  }
  return %product : !four
}

// The one select is after the loop.
// CHECK-LABEL: func.func @every_iteration_is_partial_alike
// CHECK:         %[[DATA:.*]] = arith.cmpi slt
// CHECK:         %[[PRODUCT:.*]] = scf.for
// CHECK:           %[[NEW:.*]] = arith.mulf
// CHECK-NEXT:      scf.yield %[[NEW]] :
// CHECK:         arith.select %[[DATA]], %[[PRODUCT]],
// CHECK-NEXT:    "tile.reduce"
func.func @every_iteration_is_partial_alike(%x: !three, %ones: !four) -> f32 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %product = scf.for %i = %c0 to %c3 step %c1 iter_args(%old = %ones) -> !four : i64 {
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
    %new = arith.mulf %old, %0 : !four
    scf.yield %new : !four
  }
  %all = "tile.reduce"(%product) {combiner = "mulf", axis = 0} : (!four) -> f32
  return %all : f32
}

// A loop with no iterations changes nothing, so then every element is data.
// CHECK-LABEL: func.func @perhaps_no_iteration
// CHECK:         %[[RAN:.*]] = arith.cmpi slt, %{{.*}}, %arg2 : i64
// CHECK:         arith.xori %[[RAN]],
// CHECK:         %[[DATA:.*]] = arith.ori
// CHECK:         arith.select %[[DATA]],
// CHECK-NEXT:    "tile.reduce"
func.func @perhaps_no_iteration(%x: !three, %ones: !four, %n: i64) -> f32 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %product = scf.for %i = %c0 to %n step %c1 iter_args(%old = %ones) -> !four : i64 {
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
    %new = arith.mulf %old, %0 : !four
    scf.yield %new : !four
  }
  %all = "tile.reduce"(%product) {combiner = "mulf", axis = 0} : (!four) -> f32
  return %all : f32
}

// CHECK-LABEL: func.func @branch_yields_its_mask
// CHECK:         %[[SIDE:.*]]:2 = scf.if %arg2 -> (tensor<4xf32>, tensor<4xi1>)
// CHECK:         arith.select %[[SIDE]]#1, %[[SIDE]]#0,
// CHECK-NEXT:    "tile.reduce"
func.func @branch_yields_its_mask(%x: !three, %full: !four, %taken: i1) -> f32 {
  %side = scf.if %taken -> !four {
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
    scf.yield %0 : !four
  } else {
    scf.yield %full : !four
  }
  %all = "tile.reduce"(%side) {combiner = "mulf", axis = 0} : (!four) -> f32
  return %all : f32
}
