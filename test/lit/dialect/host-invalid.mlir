// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @no_position(%a: i64) {
  // expected-error @+1 {{needs a body of one block, with an i64 argument for each count}}
  "tile.grid"(%a) ({
  ^bb0:
  }) : (i64) -> ()
  return
}

// -----

func.func @narrow_size(%a: i32) {
  // expected-error @+1 {{expected 'i64' but got 'i32'}}
  "tile.axis"(%a) {label = "n"} : (i32) -> ()
  return
}

// -----

func.func @no_power_of_two() {
  // expected-error @+1 {{needs bounds with a valid size between them}}
  %0 = "tile.block_size"() {label = "b", low = 5, high = 7} : () -> i64
  return
}

// -----

func.func @no_such_axis(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{has axis 1, which is out of range for rank 1}}
  %0 = "tile.size"(%a) {axis = 1} : (!tile.view<f32, [[4]]>) -> i64
  return
}

// -----

func.func @negative_axis(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{has axis -1, which is out of range for rank 1}}
  %0 = "tile.stride"(%a) {axis = -1} : (!tile.view<f32, [[4]]>) -> i64
  return
}

// -----

func.func @other_element(%a: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{gives !tile.pointer<f32>}}
  %0 = "tile.address"(%a) : (!tile.view<f32, [[4]]>) -> !tile.pointer<f16>
  return
}

// -----

func.func @other_box(%a: !tile.view<f32, [[4, 6]]>) {
  // expected-error @+1 {{needs a box of the array's rank and element type}}
  %0 = "tile.describe"(%a) {order = [0, 1]}
      : (!tile.view<f32, [[4, 6]]>) -> !tile.descriptor<tensor<16x16xf16>>
  return
}

// -----

func.func @empty_range(%a: i64) {
  // expected-error @+1 {{needs `low` to be at most `high`}}
  %0 = "tile.assume"(%a) {low = 1, high = 0} : (i64) -> i64
  return
}

// -----

func.func @bind_a_tile(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot pass tensor<4xf32>}}
  %0 = "tile.bind"(%a) : (tensor<4xf32>) -> !tile.argument
  return
}

// -----

func.func @three_warps(%a: i64) {
  // expected-error @+1 {{needs 1, 2, ... 32 warps}}
  "tile.launch"(%a) {kernel = "k", warps = 3, stages = 1} : (i64) -> ()
  return
}

// -----

func.func @nested_grids(%n: i64) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    // expected-error @+1 {{cannot be inside another grid}}
    "tile.grid"(%n) ({
    ^bb0(%j: i64):
    }) : (i64) -> ()
  }) : (i64) -> ()
  return
}

// -----

func.func @float_offsets(%offsets: !tile.view<f32, [[4]]>, %n: i64) {
  // expected-error @below {{needs a vector of i32 or i64 starts}}
  "tile.ragged"(%offsets, %n, %n, %n) {label = "n"} : (!tile.view<f32, [[4]]>, i64, i64, i64) -> ()
  return
}
