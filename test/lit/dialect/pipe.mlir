// RUN: tile-opt %s | tile-opt | FileCheck %s

!array = !tile.view<f16, [["m", "n"]]>
!half = tensor<64x32xf16>
!turned = tensor<32x64xf16>
!total = tensor<64x64xf32>
!box = !tile.descriptor<!half>
!ring = !pipe.ring<!half, 3>
!buffer = !pipe.buffer<!half, 0>
!transposed = !pipe.buffer<!turned, 1>
!barriers = !pipe.barriers<3>
!fragment = !pipe.fragment<!half, 64>
#two = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>

// CHECK-LABEL: func.func @partitions
func.func @partitions(%slot: i32, %parity: i32, %condition: i1) {
  // CHECK-NEXT: %[[FULL:.*]] = "pipe.init"() {count = 2 : i64} : () -> !pipe.barriers<3 : i64>
  %full = "pipe.init"() {count = 2} : () -> !barriers
  // CHECK-NEXT: "pipe.specialize"() ({
  "pipe.specialize"() ({
    // CHECK-NEXT: "pipe.partition"() ({
    "pipe.partition"() ({
      // CHECK-NEXT: "pipe.wait"(%[[FULL]], %arg0, %arg1)
      "pipe.wait"(%full, %slot, %parity) : (!barriers, i32, i32) -> ()
    // CHECK-NEXT: }) {registers = 240 : i64, warps = 4 : i64}
    }) {warps = 4, registers = 240} : () -> ()
    // CHECK-NEXT: "pipe.partition"() ({
    "pipe.partition"() ({
      // CHECK-NEXT: "pipe.arrive"(%[[FULL]], %arg0, %arg2)
      "pipe.arrive"(%full, %slot, %condition) : (!barriers, i32, i1) -> ()
    // CHECK-NEXT: }) {registers = 24 : i64, warps = 1 : i64}
    }) {warps = 1, registers = 24} : () -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @copies
func.func @copies(%box: !box, %full: !barriers, %slot: i32, %at: i32) {
  // CHECK-NEXT: %[[RING:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 3 : i64>
  %ring = "pipe.alloc"() : () -> !ring
  // CHECK-NEXT: %[[BUFFER:.*]] = "pipe.slot"(%[[RING]], %arg2) {{.*}} -> !pipe.buffer<tensor<64x32xf16>, 0 : i64>
  %buffer = "pipe.slot"(%ring, %slot) : (!ring, i32) -> !buffer
  // CHECK-NEXT: "pipe.load"(%arg0, %[[BUFFER]], %arg1, %arg2, %arg3, %arg3)
  "pipe.load"(%box, %buffer, %full, %slot, %at, %at) : (!box, !buffer, !barriers, i32, i32, i32) -> ()
  // CHECK-NEXT: %[[TILE:.*]] = "pipe.read"(%[[BUFFER]]) {{.*}} -> tensor<64x32xf16>
  %tile = "pipe.read"(%buffer) : (!buffer) -> !half
  // CHECK-NEXT: "pipe.write"(%[[BUFFER]], %[[TILE]])
  "pipe.write"(%buffer, %tile) : (!buffer, !half) -> ()
  // CHECK-NEXT: "pipe.store"(%arg0, %[[BUFFER]], %arg3, %arg3)
  "pipe.store"(%box, %buffer, %at, %at) : (!box, !buffer, i32, i32) -> ()
  // CHECK-NEXT: "pipe.drain"()
  "pipe.drain"() : () -> ()
  return
}

// CHECK-LABEL: func.func @dots
func.func @dots(%ring: !ring, %slot: i32, %left: !half, %zero: !total) {
  // CHECK-NEXT: %[[RIGHT:.*]] = "pipe.slot"{{.*}} -> !pipe.buffer<tensor<32x64xf16>, 1 : i64>
  %right = "pipe.slot"(%ring, %slot) : (!ring, i32) -> !transposed
  // CHECK-NEXT: %[[LEFT:.*]] = "pipe.pack"(%arg2) {{.*}} -> !pipe.fragment<tensor<64x32xf16>, 64 : i64>
  %packed = "pipe.pack"(%left) : (!half) -> !fragment
  // CHECK-NEXT: %[[DOT:.*]] = "pipe.dot"(%[[LEFT]], %[[RIGHT]], %arg3) {{.*}} -> tensor<64x64xf32>
  %dot = "pipe.dot"(%packed, %right, %zero) : (!fragment, !transposed, !total) -> !total
  // CHECK-NEXT: "pipe.await"(%[[DOT]], %[[LEFT]]) {{.*}}pending = 1 : i64
  %done:2 = "pipe.await"(%dot, %packed) {pending = 1, operandSegmentSizes = #two, resultSegmentSizes = #two}
      : (!total, !fragment) -> (!total, !fragment)
  return
}
