// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @no_segments(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{'operandSegmentSizes' attribute is expected but not provided}}
  %0 = "tile.load"(%a) : (!tile.view<f32, [[4]]>) -> tensor<4xf32>
  return
}

// -----

func.func @two_levels(%a: !tile.view<f32, [[2], [4]]>) {
  // expected-error @+1 {{needs a view with one level}}
  %0 = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f32, [[2], [4]]>) -> tensor<4xf32>
  return
}

// -----

func.func @small_tile(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{has 2 elements for an axis of size 4}}
  %0 = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f32, [[4]]>) -> tensor<2xf32>
  return
}

// -----

func.func @other_element(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{expects a tile of f32}}
  %0 = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f32, [[4]]>) -> tensor<4xi64>
  return
}

// -----

func.func @too_few_indices(%a: !tile.view<f32, [[4, 6]]>, %b: tensor<4xi64>) {
  // expected-error @+1 {{needs 2 indices for its view}}
  %0 = "tile.load"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f32, [[4, 6]]>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// -----

func.func @no_offset(%a: !tile.pointer<f32>) {
  // expected-error @+1 {{through a pointer takes exactly one index}}
  %0 = "tile.load"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.pointer<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @bad_pointer(%a: !tile.pointer<index>, %b: tensor<4xi64>) {
  // expected-error @+1 {{cannot hold elements of index}}
  %0 = "tile.load"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.pointer<index>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// -----

func.func @two_hints(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{takes only one of cache_modifier, eviction_policy and volatile}}
  %0 = "tile.load"(%a) {cache_modifier = ".cg", volatile, operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<f32, [[4]]>) -> tensor<4xf32>
  return
}

// -----

func.func @scalar_mask(%a: !tile.view<f32, [[4]]>, %b: tensor<4xf32>, %c: i1) {
  // expected-error @+1 {{expects a mask of tensor<4xi1>}}
  "tile.store"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 0, 1>}
      : (!tile.view<f32, [[4]]>, tensor<4xf32>, i1) -> ()
  return
}

// -----

func.func @hint_of_a_load(%a: !tile.view<f32, [[4]]>, %b: tensor<4xf32>) {
  // expected-error @+1 {{has cache_modifier '.ca'}}
  "tile.store"(%a, %b) {cache_modifier = ".ca", operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f32, [[4]]>, tensor<4xf32>) -> ()
  return
}

// -----

func.func @bitwise_float(%a: !tile.view<f32, [[4]]>, %b: tensor<4xf32>) {
  // expected-error @+1 {{has no xor for float32}}
  %0 = "tile.atomic"(%a, %b) {kind = "xor", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}
      : (!tile.view<f32, [[4]]>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @nothing_to_compare(%a: !tile.view<f32, [[4]]>, %b: tensor<4xf32>) {
  // expected-error @+1 {{takes `compare` for cas alone}}
  %0 = "tile.atomic"(%a, %b) {kind = "cas", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}
      : (!tile.view<f32, [[4]]>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @other_box(%a: !tile.descriptor<tensor<16x16xf16>>, %b: i32, %c: i32) {
  // expected-error @+1 {{moves the descriptor's box}}
  %0 = "tile.bulk_load"(%a, %b, %c)
      : (!tile.descriptor<tensor<16x16xf16>>, i32, i32) -> tensor<4xf32>
  return
}

// -----

func.func @too_few_coordinates(%a: !tile.descriptor<tensor<16x16xf16>>, %b: tensor<16x16xf16>, %c: i32) {
  // expected-error @+1 {{needs one coordinate for each axis}}
  "tile.bulk_store"(%a, %b, %c)
      : (!tile.descriptor<tensor<16x16xf16>>, tensor<16x16xf16>, i32) -> ()
  return
}
