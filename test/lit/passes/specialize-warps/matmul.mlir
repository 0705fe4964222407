// RUN: tile-opt %s --tile-specialize-warps --canonicalize --cse | FileCheck %s

// Only a kernel whose config asks for it is changed.
// RUN: sed 's/warp_specialize = true}/warp_specialize = false}/' %s | tile-opt --tile-specialize-warps \
// RUN:   | FileCheck %s --check-prefix=PLAIN --implicit-check-not=pipe.
// PLAIN: "tile.dot"

!a = !tile.view<f16, [["m", "k"]]>
!b = !tile.view<f16, [["k", "n"]]>
!c = !tile.view<f16, [["m", "n"]]>
!left = tensor<64x32xf16>
!right = tensor<32x128xf16>
!total = tensor<64x128xf32>
!result = tensor<64x128xf16>

// Both operands fill one slot together, and one consumer frees it.
// CHECK:      %[[A:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 3 : i64>
// CHECK-NEXT: %[[B:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<32x128xf16>, 3 : i64>
// CHECK-NEXT: %[[FULL:.*]] = "pipe.init"() {count = 2 : i64}
// CHECK-NEXT: %[[FREE:.*]] = "pipe.init"() {count = 1 : i64}
// CHECK:      %[[TURNS:.*]] = "pipe.init"() {count = 1 : i64} : () -> !pipe.barriers<2 : i64>

// The first consumer takes the even tiles. A slot is freed once the next dot has started, and the
// turn is passed on before the epilogue.
// CHECK:      "pipe.partition"
// CHECK:        arith.cmpi eq, %{{.*}}, %c0_i32
// CHECK:        scf.if
// CHECK:          "pipe.wait"(%[[TURNS]],
// CHECK:          scf.for
// CHECK:            "pipe.wait"(%[[FULL]],
// CHECK:            %[[DOT:.*]] = "pipe.dot"
// CHECK:            "pipe.await"(%[[DOT]]) {{.*}}pending = 1
// CHECK:            "pipe.arrive"(%[[FREE]],
// CHECK:            scf.yield
// CHECK:          "pipe.arrive"(%[[TURNS]], %c1_i32,
// CHECK:          "pipe.await"{{.*}}pending = 0
// CHECK:          "pipe.arrive"(%[[FREE]],
// CHECK:          "pipe.write"
// CHECK:          "pipe.store"
// CHECK:        } else {
// CHECK-NOT:      "pipe.
// CHECK:        "pipe.drain"
// CHECK-NEXT: registers = 240 : i64, warps = 4

// CHECK:      "pipe.partition"
// CHECK:        arith.cmpi eq, %{{.*}}, %c1_i32
// CHECK:          "pipe.wait"(%[[TURNS]],
// CHECK:          "pipe.dot"
// CHECK:          "pipe.arrive"(%[[TURNS]], %c0_i32,
// CHECK:      registers = 240 : i64, warps = 4

// The producer loads for every tile.
// CHECK:      "pipe.partition"
// CHECK-NOT:    scf.if
// CHECK:        "pipe.wait"(%[[FREE]], %[[SLOT:[0-9]+]],
// CHECK-NEXT:   %[[LEFT:.*]] = "pipe.slot"(%[[A]], %[[SLOT]])
// CHECK-NEXT:   "pipe.load"(%{{[0-9]+}}, %[[LEFT]], %[[FULL]], %[[SLOT]],
// CHECK-NEXT:   %[[RIGHT:.*]] = "pipe.slot"(%[[B]], %[[SLOT]])
// CHECK-NEXT:   "pipe.load"(%{{[0-9]+}}, %[[RIGHT]], %[[FULL]], %[[SLOT]],
// CHECK:      registers = 24 : i64, warps = 1
func.func @matmul(%a: !a, %b: !b, %c: !c, %bands: i32, %k: i32)
    attributes {tile.masked, tile.config = {warp_specialize = true}} {
  %0 = arith.constant 0 : i32
  %32 = arith.constant 32 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant dense<0.0> : !total
  %lhs = "tile.describe"(%a) {order = [0, 1]} : (!a) -> !tile.descriptor<!left>
  %rhs = "tile.describe"(%b) {order = [0, 1]} : (!b) -> !tile.descriptor<!right>
  %out = "tile.describe"(%c) {order = [0, 1]} : (!c) -> !tile.descriptor<!result>
  %programs = "tile.multiprocessors"() : () -> i64
  %step = arith.trunci %programs : i64 to i32
  "tile.grid"(%programs) ({
  ^bb0(%position: i64):
    %first = arith.trunci %position : i64 to i32
    scf.for %band = %first to %bands step %step : i32 {
      %row = arith.muli %band, %64 : i32
      %total = scf.for %at = %0 to %k step %32 iter_args(%sum = %zero) -> !total : i32 {
        %x = "tile.bulk_load"(%lhs, %row, %at) : (!tile.descriptor<!left>, i32, i32) -> !left
        %y = "tile.bulk_load"(%rhs, %at, %0) : (!tile.descriptor<!right>, i32, i32) -> !right
        %next = "tile.dot"(%x, %y, %sum) : (!left, !right, !total) -> !total
        scf.yield %next : !total
      }
      %rounded = arith.truncf %total : !total to !result
      "tile.bulk_store"(%out, %rounded, %row, %0) : (!tile.descriptor<!result>, !result, i32, i32) -> ()
    }
  }) {warps = 4, stages = 3} : (i64) -> ()
  return
}
