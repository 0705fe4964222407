// RUN: tile-opt %s | tile-opt | FileCheck %s

!array = !tile.view<f16, [["m", "n"]]>

// CHECK-LABEL: func.func @before_lowering
// CHECK-SAME:    (%[[X:.*]]: !tile.view<f16, {{\[}}["m", "n"]]> {tile.name = "x"})
func.func @before_lowering(%x: !array {tile.name = "x"}) {
  // CHECK-NEXT: %[[M:.*]] = "tile.size"(%[[X]]) {axis = 0 : i64}
  %m = "tile.size"(%x) {axis = 0} : (!array) -> i64
  // CHECK-NEXT: "tile.axis"(%[[M]]) {label = "m"}
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  // CHECK-NEXT: %[[B:.*]] = "tile.block_size"() {high = 128 : i64, label = "block", low = 16 : i64}
  %block = "tile.block_size"() {label = "block", low = 16, high = 128} : () -> i64
  // CHECK-NEXT: "tile.grid"(%[[M]], %[[B]]) ({
  // CHECK-NEXT: ^bb0(%{{.*}}: i64, %{{.*}}: i64):
  "tile.grid"(%m, %block) ({
  ^bb0(%i: i64, %j: i64):
  }) : (i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @after_lowering
// CHECK-SAME:    (%[[X:.*]]: !tile.view
func.func @after_lowering(%x: !array) {
  // CHECK-NEXT: %[[STRIDE:.*]] = "tile.stride"(%[[X]]) {axis = 1 : i64}
  %stride = "tile.stride"(%x) {axis = 1} : (!array) -> i64
  // CHECK-NEXT: "tile.assume"(%[[STRIDE]]) {high = 1024 : i64, low = 0 : i64}
  %small = "tile.assume"(%stride) {low = 0, high = 1024} : (i64) -> i64
  // CHECK-NEXT: %[[P:.*]] = "tile.address"(%[[X]]) {{.*}} -> !tile.pointer<f16>
  %pointer = "tile.address"(%x) : (!array) -> !tile.pointer<f16>
  // CHECK-NEXT: "tile.describe"(%[[X]]) {order = [1, 0]} {{.*}} -> !tile.descriptor<tensor<64x32xf16>>
  %descriptor = "tile.describe"(%x) {order = [1, 0]} : (!array) -> !tile.descriptor<tensor<64x32xf16>>
  // CHECK-NEXT: %[[COUNT:.*]] = "tile.multiprocessors"()
  %count = "tile.multiprocessors"() : () -> i64
  // CHECK-NEXT: %[[BOUND:.*]] = "tile.bind"(%[[P]]) {{.*}} -> !tile.argument
  %bound = "tile.bind"(%pointer) : (!tile.pointer<f16>) -> !tile.argument
  // CHECK-NEXT: "tile.launch"(%[[COUNT]], %[[BOUND]]) {kernel = "device", stages = 3 : i64, warps = 4 : i64}
  "tile.launch"(%count, %bound) {kernel = "device", warps = 4, stages = 3} : (i64, !tile.argument) -> ()
  return
}

// CHECK-LABEL: func.func @scratch
func.func @scratch(%m: i64, %n: i64) {
  // CHECK-NEXT: %[[SCRATCH:.*]] = "tile.alloc"(%arg0, %arg1)
  %scratch = "tile.alloc"(%m, %n) : (i64, i64) -> !array
  // CHECK-NEXT: "tile.address"(%[[SCRATCH]])
  %pointer = "tile.address"(%scratch) : (!array) -> !tile.pointer<f16>
  return
}

// CHECK-LABEL: func.func @rows
func.func @rows(%offsets: !tile.view<i32, [["?"]]>, %row: i64, %batch: i64, %total: i64) {
  // CHECK-NEXT: "tile.ragged"(%arg0, %arg1, %arg2, %arg3) {label = "n"}
  "tile.ragged"(%offsets, %row, %batch, %total) {label = "n"} : (!tile.view<i32, [["?"]]>, i64, i64, i64) -> ()
  return
}
