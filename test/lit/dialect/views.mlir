// RUN: tile-opt %s | tile-opt | FileCheck %s

// CHECK-LABEL: func.func @static
// CHECK-SAME:    %[[X:.*]]: !tile.view<f32, {{\[}}[10, 6]]>
func.func @static(%x: !tile.view<f32, [[10, 6]]>) {
  // CHECK-NEXT: %[[TILES:.*]] = "tile.tile"(%[[X]]) {dilation = [1, 1], floor_mode = false, shape = [4, -1], strides = [-1, -1]}
  // CHECK-SAME:   -> !tile.view<f32, {{\[}}[3, 1], [4, 6]]>
  %tiles = "tile.tile"(%x) {shape = [4, -1], strides = [-1, -1], dilation = [1, 1], floor_mode = false}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[3, 1], [4, 6]]>
  // CHECK-NEXT: "tile.expand"(%[[TILES]]) {shape = [-1, 5]}
  %expanded = "tile.expand"(%tiles) {shape = [-1, 5]}
      : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 5], [4, 6]]>
  // CHECK-NEXT: "tile.squeeze"(%[[TILES]]) {axes = [1]}
  %squeezed = "tile.squeeze"(%tiles) {axes = [1]}
      : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3], [4, 6]]>
  // CHECK-NEXT: "tile.unsqueeze"(%[[TILES]]) {axis = 0 : i64, level = 1 : i64}
  %unsqueezed = "tile.unsqueeze"(%tiles) {axis = 0, level = 1}
      : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 1], [1, 4, 6]]>
  // CHECK-NEXT: "tile.ravel"(%[[TILES]]) {{.*}} -> !tile.view<f32, {{\[}}[3, 1, 4, 6]]>
  %raveled = "tile.ravel"(%tiles)
      : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 1, 4, 6]]>
  // CHECK-NEXT: "tile.permute"(%[[X]]) {order = [1, 0]}
  %permuted = "tile.permute"(%x) {order = [1, 0]}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[6, 10]]>
  // CHECK-NEXT: "tile.flatten"(%[[X]]) {start = 0 : i64, stop = 2 : i64}
  %flat = "tile.flatten"(%x) {start = 0, stop = 2}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[60]]>
  // CHECK-NEXT: "tile.pad"(%[[X]]) {after = [2, 0], before = [1, 1]}
  %padded = "tile.pad"(%x) {before = [1, 1], after = [2, 0]}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[13, 7]]>
  // CHECK-NEXT: "tile.slice"(%[[X]]) {axis = 0 : i64, start = 1 : i64, step = 3 : i64, stop}
  %sliced = "tile.slice"(%x) {axis = 0, start = 1, stop, step = 3}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[3, 6]]>
  // CHECK-NEXT: "tile.index"(%[[X]]) {positions = [unit, 2]}
  %column = "tile.index"(%x) {positions = [unit, 2]}
      : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[10]]>
  return
}

// CHECK-LABEL: func.func @dynamic
// CHECK-SAME:    %[[X:.*]]: !tile.view<ui8, {{\[}}["n"]]>, %[[N:.*]]: i64
func.func @dynamic(%x: !tile.view<ui8, [["n"]]>, %n: i64) {
  // CHECK-NEXT: %[[TILES:.*]] = "tile.tile"(%[[X]], %[[N]]) {{.*}} shape = ["?"]
  %tiles = "tile.tile"(%x, %n) {shape = ["?"], strides = [-1], dilation = [1], floor_mode = false}
      : (!tile.view<ui8, [["n"]]>, i64) -> !tile.view<ui8, [["?"], ["block"]]>
  // CHECK-NEXT: "tile.index"(%[[TILES]], %[[N]]) {{.*}} -> !tile.view<ui8, {{\[}}["block"]]>
  %tile = "tile.index"(%tiles, %n) {positions = ["?"]}
      : (!tile.view<ui8, [["?"], ["block"]]>, i64) -> !tile.view<ui8, [["block"]]>
  return
}

// CHECK-LABEL: func.func @row
func.func @row(%values: !tile.view<f32, [["total", 8]]>, %start: i64, %stop: i64) {
  // CHECK-NEXT: "tile.segment"(%arg0, %arg1, %arg2) {axis = 0 : i64, start = "?", stop = "?"}
  %row = "tile.segment"(%values, %start, %stop) {axis = 0, start = "?", stop = "?"}
      : (!tile.view<f32, [["total", 8]]>, i64, i64) -> !tile.view<f32, [["n", 8]]>
  return
}

// CHECK-LABEL: func.func @windows
func.func @windows(%signal: !tile.view<f32, [[10]]>, %image: !tile.view<f32, [[7, 8, 3]]>) {
  // CHECK-NEXT: "tile.slide"(%arg0) {offsets = [-1], padded = [0], shape = [5, 3], steps = [2, 1]}
  %taps = "tile.slide"(%signal) {shape = [5, 3], offsets = [-1], steps = [2, 1], padded = [0]}
      : (!tile.view<f32, [[10]]>) -> !tile.view<f32, [[5, 3]]>
  // CHECK-NEXT: "tile.boxes"(%arg1) {box = [2, 4], is_lax = false, shape = [7, 8], start = 0 : i64}
  %pixels = "tile.boxes"(%image) {start = 0, shape = [7, 8], box = [2, 4], is_lax = false}
      : (!tile.view<f32, [[7, 8, 3]]>) -> !tile.view<f32, [[64, 3]]>
  return
}
