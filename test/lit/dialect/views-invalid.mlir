// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @wrong_count(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{gives [[2], [3]], not}}
  %0 = "tile.tile"(%a) {shape = [3], strides = [-1], dilation = [1], floor_mode = false}
      : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[1], [3]]>
  return
}

// -----

func.func @empty_tile(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{size must be positive, not 0}}
  %0 = "tile.tile"(%a) {shape = [0], strides = [-1], dilation = [1], floor_mode = false}
      : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @missing_attribute(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{attribute "strides" is expected but not provided}}
  %0 = "tile.tile"(%a) {shape = [2], dilation = [1], floor_mode = false} : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @missing_operand(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{has more "?" entries than operands}}
  %0 = "tile.tile"(%a) {shape = ["?"], strides = [-1], dilation = [1], floor_mode = false}
      : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @spare_operand(%a: !tile.view<f32, [[4]]>, %b: i64) {
  // expected-error @+1 {{has more operands than "?" entries}}
  %0 = "tile.ravel"(%a, %b) : (!tile.view<f32, [[4]]>, i64) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @new_element(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{must keep the element type}}
  %0 = "tile.ravel"(%a) : (!tile.view<f32, [[4]]>) -> !tile.view<f16, [[4]]>
  return
}

// -----

func.func @not_a_view(%a: tensor<4xf32>) {
  // expected-error @+1 {{expects a view, not tensor<4xf32>}}
  %0 = "tile.ravel"(%a) : (tensor<4xf32>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @bad_element(%a: !tile.view<index, [[4]]>) {
  // expected-error @+1 {{cannot hold elements of index}}
  %0 = "tile.ravel"(%a) : (!tile.view<index, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @negative_size(%a: !tile.view<f32, [[-4]]>) {
  // expected-error @+1 {{expects a view with a list of sizes for each level}}
  %0 = "tile.ravel"(%a) : (!tile.view<f32, [[-4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @no_such_level(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{the view has no level 1}}
  %0 = "tile.ravel"(%a) {level = 1} : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @expand_a_long_axis(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{cannot expand axis 0: its size is 4, not 1}}
  %0 = "tile.expand"(%a) {shape = [8]} : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[8]]>
  return
}

// -----

func.func @squeeze_a_long_axis(%a: !tile.view<f32, [[4, 6]]>) {
  // expected-error @+1 {{cannot squeeze axis 1: its size is 6, not 1}}
  %0 = "tile.squeeze"(%a) {axes = [1]} : (!tile.view<f32, [[4, 6]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @unsqueeze_too_far(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{axis 2 is out of range for rank 2}}
  %0 = "tile.unsqueeze"(%a) {axis = 2} : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @repeated_axis(%a: !tile.view<f32, [[4, 6]]>) {
  // expected-error @+1 {{name one axis twice}}
  %0 = "tile.permute"(%a) {order = [0, 0]}
      : (!tile.view<f32, [[4, 6]]>) -> !tile.view<f32, [[4, 6]]>
  return
}

// -----

func.func @flatten_backwards(%a: !tile.view<f32, [[4, 6]]>) {
  // expected-error @+1 {{cannot flatten axes 2 to 1 of rank 2}}
  %0 = "tile.flatten"(%a) {start = 2, stop = 1}
      : (!tile.view<f32, [[4, 6]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @negative_padding(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{padding must not be negative}}
  %0 = "tile.pad"(%a) {before = [-1], after = [1]}
      : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @zero_step(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{step must not be zero}}
  %0 = "tile.slice"(%a) {axis = 0, start, stop, step = 0}
      : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @too_few_positions(%a: !tile.view<f32, [[4, 6]]>) {
  // expected-error @+1 {{the index has 1 entries, but the view has 2 axes}}
  %0 = "tile.index"(%a) {positions = [0]} : (!tile.view<f32, [[4, 6]]>) -> !tile.view<f32, [[4]]>
  return
}

// -----

func.func @nested_positions(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{expects a flat list of sizes}}
  %0 = "tile.index"(%a) {positions = [[0]]} : (!tile.view<f32, [[4]]>) -> !tile.view<f32, [[]]>
  return
}

// -----

func.func @segment_without_an_end(%x: !tile.view<f32, [[10]]>) {
  // expected-error @below {{needs two bounds}}
  %0 = "tile.segment"(%x) {axis = 0, start = 2, stop} : (!tile.view<f32, [[10]]>) -> !tile.view<f32, [[8]]>
  return
}

// -----

func.func @segment_is_clamped(%x: !tile.view<f32, [[10]]>) {
  // expected-error @below {{gives [[10]]}}
  %0 = "tile.segment"(%x) {axis = 0, start = -2, stop = 12} : (!tile.view<f32, [[10]]>) -> !tile.view<f32, [[14]]>
  return
}
