// The table of docs/out-of-bounds.md. A view of 3 elements in a tile of 4 has one out of bounds.

// RUN: tile-opt %s --tile-mask-padding | FileCheck %s --implicit-check-not=arith.select \
// RUN:   --implicit-check-not='"tile.fill"' --implicit-check-not='"tile.mask"' --implicit-check-not='"tile.merge"'

!three = !tile.view<f32, [[3]]>
!four = tensor<4xf32>
!square = tensor<4x4xf32>
#load = array<i32: 1, 0, 0, 0>

// CHECK-LABEL: func.func @tiles_grow
// CHECK-SAME:    attributes {tile.masked}
// CHECK-NEXT:    "tile.load"{{.*}} -> tensor<4x8xf32>
// CHECK-NEXT:    math.exp {{.*}} : tensor<4x8xf32>
// CHECK-NEXT:    "tile.store"
func.func @tiles_grow(%x: !tile.view<f32, [[3, 5]]>) {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!tile.view<f32, [[3, 5]]>) -> tensor<3x5xf32>
  %1 = math.exp %0 : tensor<3x5xf32>
  "tile.store"(%x, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.view<f32, [[3, 5]]>, tensor<3x5xf32>) -> ()
  return
}

// CHECK-LABEL: func.func @maximum_selects_its_identity
// CHECK-DAG:     %[[LOWEST:.*]] = arith.constant 0xFF800000 : f32
// CHECK-DAG:     %[[THREE:.*]] = arith.constant 3 : i64
// CHECK-DAG:     %[[ELEMENTS:.*]] = "tile.iota"
// CHECK-DAG:     %[[END:.*]] = "tile.broadcast"(%[[THREE]])
// CHECK-DAG:     %[[DATA:.*]] = arith.cmpi slt, %[[ELEMENTS]], %[[END]]
// CHECK-DAG:     %[[X:.*]] = "tile.load"
// CHECK-DAG:     %[[FILL:.*]] = "tile.broadcast"(%[[LOWEST]])
// CHECK:         %[[SAFE:.*]] = arith.select %[[DATA]], %[[X]], %[[FILL]]
// CHECK-NEXT:    "tile.reduce"(%[[SAFE]])
func.func @maximum_selects_its_identity(%x: !three) -> f32 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!four) -> f32
  return %1 : f32
}

// CHECK-LABEL: func.func @sum_of_a_load_has_its_zeros
// CHECK:         %[[WIDE:.*]] = arith.extf
// CHECK-NEXT:    "tile.reduce"(%[[WIDE]])
func.func @sum_of_a_load_has_its_zeros(%x: !three) -> f64 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = arith.extf %0 : !four to tensor<4xf64>
  %2 = "tile.reduce"(%1) {combiner = "addf", axis = 0} : (tensor<4xf64>) -> f64
  return %2 : f64
}

// CHECK-LABEL: func.func @sum_of_another_fill
// CHECK:         %[[SAFE:.*]] = arith.select
// CHECK-NEXT:    "tile.reduce"(%[[SAFE]])
func.func @sum_of_another_fill(%x: !three) -> f32 {
  %one = arith.constant 1.0 : f32
  %0 = "tile.load"(%x, %one) {operandSegmentSizes = array<i32: 1, 0, 0, 1>} : (!three, f32) -> !four
  %1 = "tile.reduce"(%0) {combiner = "addf", axis = 0} : (!four) -> f32
  return %1 : f32
}

// The element that rounding 3 up to 4 adds is out of bounds too.
// CHECK-LABEL: func.func @scan_of_a_grown_tile
// CHECK:         %[[EXP:.*]] = math.exp
// CHECK:         %[[SAFE:.*]] = arith.select %{{.*}}, %[[EXP]],
// CHECK-NEXT:    "tile.scan"(%[[SAFE]])
func.func @scan_of_a_grown_tile(%x: !three) {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> tensor<3xf32>
  %1 = math.exp %0 : tensor<3xf32>
  %2 = "tile.scan"(%1) {combiner = "addf", axis = 0, reverse = true} : (tensor<3xf32>) -> tensor<3xf32>
  "tile.store"(%x, %2) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!three, tensor<3xf32>) -> ()
  return
}

// CHECK-LABEL: func.func @padding_is_data
// CHECK:         %[[X:.*]] = "tile.load"
// CHECK-NEXT:    "tile.reduce"(%[[X]])
func.func @padding_is_data(%x: !three) -> f32 {
  %padded = "tile.pad"(%x) {before = [1], after = [0]} : (!three) -> !tile.view<f32, [[4]]>
  %0 = "tile.load"(%padded) {operandSegmentSizes = #load} : (!tile.view<f32, [[4]]>) -> !four
  %1 = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!four) -> f32
  return %1 : f32
}

// Only the rows overrun. The transpose makes them columns, and the first reduction passes them on.
// CHECK-LABEL: func.func @conditions_move_and_wait
// CHECK:         %[[TURNED:.*]] = "tile.transpose"
// CHECK-NEXT:    %[[ROWS:.*]] = "tile.reduce"(%[[TURNED]])
// CHECK:         %[[SAFE:.*]] = arith.select %{{.*}}, %[[ROWS]],
// CHECK-NEXT:    "tile.reduce"(%[[SAFE]])
func.func @conditions_move_and_wait(%x: !tile.view<f32, [[3, 4]]>) -> f32 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!tile.view<f32, [[3, 4]]>) -> !square
  %1 = "tile.transpose"(%0) {order = [1, 0]} : (!square) -> !square
  %2 = "tile.reduce"(%1) {combiner = "maximumf", axis = 0} : (!square) -> !four
  %3 = "tile.reduce"(%2) {combiner = "maximumf", axis = 0} : (!four) -> f32
  return %3 : f32
}

// CHECK-LABEL: func.func @dot_of_a_computed_factor
// CHECK:         %[[RHS:.*]] = "tile.load"(%arg1)
// CHECK:         %[[EXP:.*]] = math.exp
// CHECK:         %[[LHS:.*]] = arith.select %{{.*}}, %[[EXP]],
// CHECK-NEXT:    "tile.dot"(%[[LHS]], %[[RHS]], %arg2)
func.func @dot_of_a_computed_factor(%a: !tile.view<f32, [[4, 3]]>, %b: !tile.view<f32, [[3, 4]]>, %c: !square) -> !square {
  %0 = "tile.load"(%a) {operandSegmentSizes = #load} : (!tile.view<f32, [[4, 3]]>) -> !square
  %1 = "tile.load"(%b) {operandSegmentSizes = #load} : (!tile.view<f32, [[3, 4]]>) -> !square
  %2 = math.exp %0 : !square
  %3 = "tile.dot"(%2, %1, %c) : (!square, !square, !square) -> !square
  return %3 : !square
}

// An infinity in the other factor, times a zero from out of bounds, would be NaN.
// CHECK-LABEL: func.func @dot_masks_both_factors
// CHECK:         %[[LHS:.*]] = "tile.load"
// CHECK:         %[[RHS:.*]] = arith.select %{{.*}}, %arg1,
// CHECK-NEXT:    "tile.dot"(%[[LHS]], %[[RHS]], %arg2)
func.func @dot_masks_both_factors(%a: !tile.view<f32, [[4, 3]]>, %b: !square, %c: !square) -> !square {
  %0 = "tile.load"(%a) {operandSegmentSizes = #load} : (!tile.view<f32, [[4, 3]]>) -> !square
  %1 = "tile.dot"(%0, %b, %c) : (!square, !square, !square) -> !square
  return %1 : !square
}

// CHECK-LABEL: func.func @fill_makes_data
// CHECK:         %[[FILLED:.*]] = arith.select %{{.*}}, %{{.*}}, %arg1
// CHECK-NEXT:    "tile.reduce"(%[[FILLED]])
func.func @fill_makes_data(%x: !three, %other: !four) -> f32 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = "tile.fill"(%0, %other) : (!four, !four) -> !four
  %2 = "tile.reduce"(%1) {combiner = "mulf", axis = 0} : (!four) -> f32
  return %2 : f32
}

// CHECK-LABEL: func.func @mask_makes_out_of_bounds
// CHECK:         %[[SAFE:.*]] = arith.select %arg1, %arg0,
// CHECK-NEXT:    "tile.reduce"(%[[SAFE]])
func.func @mask_makes_out_of_bounds(%x: !four, %keep: tensor<4xi1>) -> f32 {
  %0 = "tile.mask"(%x, %keep) : (!four, tensor<4xi1>) -> !four
  %1 = "tile.reduce"(%0) {combiner = "addf", axis = 0} : (!four) -> f32
  return %1 : f32
}

// CHECK-LABEL: func.func @merge_keeps_the_previous_value
// CHECK:         %[[MERGED:.*]] = arith.select %{{.*}}, %{{.*}}, %arg1
// CHECK-NEXT:    "tile.reduce"(%[[MERGED]])
func.func @merge_keeps_the_previous_value(%x: !three, %previous: !four) -> f32 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = "tile.merge"(%0, %previous) : (!four, !four) -> !four
  %2 = "tile.reduce"(%1) {combiner = "mulf", axis = 0} : (!four) -> f32
  return %2 : f32
}

// CHECK-LABEL: func.func @atomic_skips_out_of_bounds
// CHECK:         %[[DATA:.*]] = arith.cmpi slt
// CHECK:         "tile.atomic"(%arg1, %{{.*}}, %arg2, %[[DATA]])
func.func @atomic_skips_out_of_bounds(%x: !three, %bins: !tile.view<f32, [[9]]>, %at: tensor<4xi64>) {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = "tile.atomic"(%bins, %0, %at) {kind = "add", operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
      : (!tile.view<f32, [[9]]>, !four, tensor<4xi64>) -> !four
  return
}

// CHECK-LABEL: func.func @gather_stays_in_range
// CHECK:         %[[INSIDE:.*]] = arith.cmpi ult, %arg1,
// CHECK:         %[[AT:.*]] = arith.select %[[INSIDE]], %arg1,
// CHECK-NEXT:    %[[PICKED:.*]] = "tile.gather"(%arg0, %[[AT]])
// CHECK:         arith.select %[[INSIDE]], %[[PICKED]],
func.func @gather_stays_in_range(%x: !four, %at: tensor<4xi64>) -> f32 {
  %0 = "tile.gather"(%x, %at) {axis = 0} : (!four, tensor<4xi64>) -> !four
  %1 = "tile.reduce"(%0) {combiner = "addf", axis = 0} : (!four) -> f32
  return %1 : f32
}

// CHECK-LABEL: func.func @assert_holds_in_out_of_bounds
// CHECK:         %[[TRUE:.*]] = arith.constant true
// CHECK:         %[[ALL:.*]] = "tile.broadcast"(%[[TRUE]])
// CHECK-NEXT:    %[[SAFE:.*]] = arith.select %{{.*}}, %{{.*}}, %[[ALL]]
// CHECK-NEXT:    "tile.assert"(%[[SAFE]])
func.func @assert_holds_in_out_of_bounds(%x: !tile.view<i1, [[3]]>) {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!tile.view<i1, [[3]]>) -> tensor<4xi1>
  "tile.assert"(%0) {message = "false"} : (tensor<4xi1>) -> ()
  return
}

// A combiner has no identity, so each element says whether it counts.
// CHECK-LABEL: func.func @custom_combiner
// CHECK:         "tile.reduce_with"(%{{.*}}, %{{.*}})
// CHECK-NEXT:    ^bb0(%[[A:.*]]: f32, %[[HAS_A:.*]]: i1, %[[B:.*]]: f32, %[[HAS_B:.*]]: i1):
// CHECK-NEXT:      %[[BOTH:.*]] = arith.mulf
// CHECK-NEXT:      %[[WITH_B:.*]] = arith.select %[[HAS_A]], %[[BOTH]], %[[B]]
// CHECK-NEXT:      arith.select %[[HAS_B]], %[[WITH_B]], %[[A]]
// CHECK-NEXT:      arith.ori %[[HAS_A]], %[[HAS_B]]
#one = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>
func.func @custom_combiner(%x: !three) -> f32 {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!three) -> !four
  %1 = "tile.reduce_with"(%0) ({
  ^bb0(%a: f32, %b: f32):
    %2 = arith.mulf %a, %b : f32
    "tile.yield"(%2) {operandSegmentSizes = #one} : (f32) -> ()
  }) {axis = 0, operandSegmentSizes = #one, resultSegmentSizes = #one} : (!four) -> f32
  return %1 : f32
}

// In a tile of 2x4, the six elements of 2x3 are not the first six.
// CHECK-LABEL: func.func @reshape_closes_the_gaps
// CHECK:         "tile.gather"
func.func @reshape_closes_the_gaps(%x: !tile.view<f32, [[2, 3]]>, %out: !tile.view<f32, [[6]]>) {
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!tile.view<f32, [[2, 3]]>) -> tensor<2x3xf32>
  %1 = "tile.reshape"(%0) : (tensor<2x3xf32>) -> tensor<6xf32>
  "tile.store"(%out, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.view<f32, [[6]]>, tensor<6xf32>) -> ()
  return
}
