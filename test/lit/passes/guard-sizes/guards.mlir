// RUN: tile-opt %s --tile-guard-sizes | FileCheck %s --implicit-check-not=tile.assume

!image = !tile.view<f32, [["h", "w"]]>

// 2^30 is the largest size that tile.small_indices allows.
// CHECK-LABEL: func.func @product_of_sizes
// CHECK:         %[[AREA:.*]] = arith.muli
// CHECK-NEXT:    %[[SMALL:.*]] = "tile.assume"(%[[AREA]]) {high = 1073741824 : i64, low = 0 : i64}
// CHECK-NEXT:    %[[VOLUME:.*]] = arith.muli %[[SMALL]],
// CHECK-NEXT:    %[[ALSO_SMALL:.*]] = "tile.assume"(%[[VOLUME]])
// CHECK-NEXT:    return %[[ALSO_SMALL]]
func.func @product_of_sizes(%x: !image) -> i64 attributes {tile.small_indices} {
  %h = "tile.size"(%x) {axis = 0} : (!image) -> i64
  %w = "tile.size"(%x) {axis = 1} : (!image) -> i64
  %area = arith.muli %h, %w : i64
  %volume = arith.muli %area, %w : i64
  return %volume : i64
}

// CHECK-LABEL: func.func @may_be_negative
// CHECK:         "tile.assume"({{.*}}) {high = 1073741824 : i64, low = -1073741824 : i64}
func.func @may_be_negative(%x: !image) -> i64 attributes {tile.small_indices} {
  %h = "tile.size"(%x) {axis = 0} : (!image) -> i64
  %w = "tile.size"(%x) {axis = 1} : (!image) -> i64
  %difference = arith.subi %h, %w : i64
  %product = arith.muli %difference, %w : i64
  return %product : i64
}

// CHECK-LABEL: func.func @rounding_up_needs_no_guard
func.func @rounding_up_needs_no_guard(%x: !image) -> i64 attributes {tile.small_indices} {
  %c127 = arith.constant 127 : i64
  %h = "tile.size"(%x) {axis = 0} : (!image) -> i64
  %sum = arith.addi %h, %c127 : i64
  return %sum : i64
}

// A large scalar, such as a seed, must not cost a second compile.
// CHECK-LABEL: func.func @scalars_are_not_sizes
func.func @scalars_are_not_sizes(%x: !image, %seed: i64) -> i64 attributes {tile.small_indices} {
  %h = "tile.size"(%x) {axis = 0} : (!image) -> i64
  %product = arith.muli %h, %seed : i64
  return %product : i64
}

// CHECK-LABEL: func.func @large_indices
func.func @large_indices(%x: !image) -> i64 {
  %h = "tile.size"(%x) {axis = 0} : (!image) -> i64
  %area = arith.muli %h, %h : i64
  return %area : i64
}
