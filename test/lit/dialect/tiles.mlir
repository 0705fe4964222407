// RUN: tile-opt %s | tile-opt | FileCheck %s

// CHECK-LABEL: func.func @shapes
// CHECK-SAME:    (%[[X:.*]]: tensor<4x8xf32>, %[[PICKS:.*]]: tensor<4x2xi32>, %[[KEEP:.*]]: tensor<4x8xi1>, %[[S:.*]]: f32)
func.func @shapes(%x: tensor<4x8xf32>, %picks: tensor<4x2xi32>, %keep: tensor<4x8xi1>, %s: f32) {
  // CHECK-NEXT: "tile.iota"() : () -> tensor<?xi64, ["n"]>
  %iota = "tile.iota"() : () -> tensor<?xi64, ["n"]>
  // CHECK-NEXT: %[[SPLAT:.*]] = "tile.broadcast"(%[[S]]) {axes = []} : (f32) -> tensor<4x8xf32>
  %splat = "tile.broadcast"(%s) {axes = []} : (f32) -> tensor<4x8xf32>
  // CHECK-NEXT: "tile.broadcast"(%[[X]]) {axes = [0, 2]} {{.*}} -> tensor<4x?x8xf32, [unit, "n", unit]>
  %wide = "tile.broadcast"(%x) {axes = [0, 2]} : (tensor<4x8xf32>) -> tensor<4x?x8xf32, [unit, "n", unit]>
  // CHECK-NEXT: "tile.transpose"(%[[X]]) {order = [1, 0]} {{.*}} -> tensor<8x4xf32>
  %transposed = "tile.transpose"(%x) {order = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  // CHECK-NEXT: "tile.reshape"(%[[X]]) {{.*}} -> tensor<32xf32>
  %flat = "tile.reshape"(%x) : (tensor<4x8xf32>) -> tensor<32xf32>
  // CHECK-NEXT: "tile.gather"(%[[X]], %[[PICKS]]) {axis = 1 : i64} {{.*}} -> tensor<4x2xf32>
  %picked = "tile.gather"(%x, %picks) {axis = 1} : (tensor<4x8xf32>, tensor<4x2xi32>) -> tensor<4x2xf32>
  // CHECK-NEXT: %[[MASKED:.*]] = "tile.mask"(%[[X]], %[[KEEP]])
  %masked = "tile.mask"(%x, %keep) : (tensor<4x8xf32>, tensor<4x8xi1>) -> tensor<4x8xf32>
  // CHECK-NEXT: "tile.fill"(%[[MASKED]], %[[SPLAT]])
  %filled = "tile.fill"(%masked, %splat) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  // CHECK-NEXT: "tile.merge"(%[[MASKED]], %[[X]])
  %merged = "tile.merge"(%masked, %x) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// CHECK-LABEL: func.func @arithmetic
// CHECK-SAME:    (%[[X:.*]]: tensor<4x4xf32>, %[[I:.*]]: tensor<4x4xi32>)
func.func @arithmetic(%x: tensor<4x4xf32>, %i: tensor<4x4xi32>) {
  // CHECK-NEXT: "tile.dot"(%[[X]], %[[X]], %[[X]]) {precision = "tf32"}
  %dot = "tile.dot"(%x, %x, %x) {precision = "tf32"} : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: "tile.reduce"(%[[X]]) {axis = 1 : i64, combiner = "maximumf"} {{.*}} -> tensor<4xf32>
  %max = "tile.reduce"(%x) {combiner = "maximumf", axis = 1} : (tensor<4x4xf32>) -> tensor<4xf32>
  // CHECK-NEXT: "tile.scan"(%[[I]]) {axis = 0 : i64, combiner = "addi", reverse = true}
  %sums = "tile.scan"(%i) {combiner = "addi", axis = 0, reverse = true} : (tensor<4x4xi32>) -> tensor<4x4xi32>
  // CHECK-NEXT: "tile.libdevice"(%[[X]], %[[X]]) {function = "hypot"
  %hypot = "tile.libdevice"(%x, %x) {function = "hypot"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: "tile.inline_asm"(%[[I]]) {assembly = "brev.b32 $0, $1;", constraints = "=r,r", {{.*}} pack = 1
  %bits = "tile.inline_asm"(%i) {assembly = "brev.b32 $0, $1;", constraints = "=r,r", pack = 1,
      operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4x4xi32>) -> tensor<4x4xi32>
  return
}

// CHECK-LABEL: func.func @combiners
func.func @combiners(%x: tensor<8xf32>, %i: tensor<8xi32>) {
  // CHECK-NEXT: "tile.reduce_with"
  // CHECK-NEXT: ^bb0(%[[A:.*]]: f32, %{{.*}}: i32, %{{.*}}: f32, %[[J:.*]]: i32):
  // CHECK-NEXT:   "tile.yield"(%[[A]], %[[J]])
  // CHECK-NEXT: -> (f32, i32)
  %both:2 = "tile.reduce_with"(%x, %i) ({
  ^bb0(%a: f32, %k: i32, %b: f32, %j: i32):
    "tile.yield"(%a, %j) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (f32, i32) -> ()
  }) {axis = 0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>}
      : (tensor<8xf32>, tensor<8xi32>) -> (f32, i32)
  // CHECK-NEXT: "tile.scan_with"
  // CHECK:        %[[SUM:.*]] = arith.addf
  // CHECK-NEXT:   "tile.yield"(%[[SUM]])
  // CHECK-NEXT: -> tensor<8xf32>
  %sums = "tile.scan_with"(%x) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    "tile.yield"(%sum) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
  }) {axis = 0, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// CHECK-LABEL: func.func @debugging
// CHECK-SAME:    (%[[X:.*]]: tensor<8xi32>, %[[OK:.*]]: i1)
func.func @debugging(%x: tensor<8xi32>, %ok: i1) {
  // CHECK-NEXT: "tile.print"(%[[X]]) {{.*}} text = "x = \22", unsigned = [0]}
  "tile.print"(%x) {text = "x = \"", unsigned = [0], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<8xi32>) -> ()
  // CHECK-NEXT: "tile.assert"(%[[OK]]) {message = "not ok"}
  "tile.assert"(%ok) {message = "not ok"} : (i1) -> ()
  return
}

// CHECK-LABEL: func.func @regions
func.func @regions(%x: tensor<4xf32>, %zero: f32, %row: tensor<?xf32, ["n"]>) {
  // CHECK: "tile.custom"
  // CHECK: batch = 1 : i64, kind = "Square"
  %y = "tile.custom"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    %square = arith.mulf %a, %a : tensor<4xf32>
    "tile.yield"(%square) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>) -> ()
  }, {}) {kind = "Square", batch = 1, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  // CHECK: "tile.fold"
  // CHECK: label = "n"
  %sum = "tile.fold"(%zero, %row) ({
  ^bb0(%total: f32, %run: tensor<?xf32, ["n"]>):
    %part = "tile.reduce"(%run) {combiner = "addf", axis = 0} : (tensor<?xf32, ["n"]>) -> f32
    %next = arith.addf %total, %part : f32
    "tile.yield"(%next) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
  }, {
  ^bb0(%totals: tensor<?xf32, ["n"]>):
    %all = "tile.reduce"(%totals) {combiner = "addf", axis = 0} : (tensor<?xf32, ["n"]>) -> f32
    "tile.yield"(%all) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
  }) {label = "n", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (f32, tensor<?xf32, ["n"]>) -> f32
  return
}

// CHECK-LABEL: func.func @best
func.func @best(%top: tensor<2xf32>, %at: tensor<2xi32>, %x: tensor<8xf32>, %places: tensor<8xi32>) {
  // CHECK-NEXT: %[[FIXED:.*]] = "tile.stop_gradient"(%arg2)
  %fixed = "tile.stop_gradient"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  // CHECK-NEXT: "tile.topk"(%arg0, %arg1, %[[FIXED]], %arg3)
  %next:2 = "tile.topk"(%top, %at, %fixed, %places)
      : (tensor<2xf32>, tensor<2xi32>, tensor<8xf32>, tensor<8xi32>) -> (tensor<2xf32>, tensor<2xi32>)
  return
}
