// RUN: tile-opt %s | tile-opt | FileCheck %s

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
  // CHECK-NEXT: "tile.extent"() {size = "4*n"}
  %count = "tile.extent"() {size = "4*n"} : () -> i64
  return
}
