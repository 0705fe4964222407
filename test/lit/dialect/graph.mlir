// RUN: tile-opt %s --split-input-file --verify-diagnostics | FileCheck %s

!array = !tile.view<f32, [[2, 4]]>

// CHECK-LABEL: func.func @graph
func.func @graph(%x: tensor<2x4xf32>) attributes {tile.graph} {
  // CHECK-NEXT: "tile.restride"(%arg0) {offset = 3 : i64, strides = [4, -2]}
  %0 = "tile.restride"(%x) {offset = 3, strides = [4, -2]} : (tensor<2x4xf32>) -> tensor<2x2xf32>
  // CHECK-NEXT: %[[BUFFER:.*]] = "tile.buffer"() {strides = [1, 2]}
  %buffer = "tile.buffer"() {strides = [1, 2]} : () -> !array
  // CHECK-NEXT: "tile.window"(%[[BUFFER]]) {offset = 0 : i64, shape = [8], strides = [1]}
  %window = "tile.window"(%buffer) {offset = 0, shape = [8], strides = [1]} : (!array) -> !tile.view<f32, [["n"]]>
  // CHECK-NEXT: "tile.free"(%[[BUFFER]])
  "tile.free"(%buffer) : (!array) -> ()
  return
}

// -----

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
