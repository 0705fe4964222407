// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @past_the_end(%x: tensor<8xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = "tile.restride"(%x) {offset = 2, strides = [2]} : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @too_few_strides() {
  // expected-error @+1 {{needs 2 integers}}
  %0 = "tile.buffer"() {strides = [1]} : () -> !tile.view<f32, [[2, 4]]>
  return
}

// -----

func.func @another_type(%x: !tile.view<f32, [[4]]>) {
  // expected-error @+1 {{must keep the element type}}
  %0 = "tile.window"(%x) {offset = 0, shape = [4], strides = [1]} : (!tile.view<f32, [[4]]>) -> !tile.view<i32, [[4]]>
  return
}
