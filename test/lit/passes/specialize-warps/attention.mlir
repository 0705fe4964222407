// RUN: tile-opt %s --tile-specialize-warps --canonicalize --cse | FileCheck %s

!array = !tile.view<f16, [["?", 32]]>
!queries = tensor<128x32xf16>
!keys = tensor<64x32xf16>
!scores = tensor<128x64xf32>
!weights = tensor<128x64xf16>
!total = tensor<128x32xf32>
!sums = tensor<128xf32>

// Each group has its own 64 queries. The keys and the values have a ring each, which both free.
// CHECK:         %[[TOP:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 1 : i64>
// CHECK-NEXT:    %[[BOTTOM:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 1 : i64>
// CHECK:         %[[KEYS:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 2 : i64>
// CHECK-NEXT:    %[[KEYS_FULL:.*]] = "pipe.init"() {count = 1 : i64}
// CHECK-NEXT:    %[[KEYS_FREE:.*]] = "pipe.init"() {count = 2 : i64}
// CHECK-NEXT:    %[[VALUES:.*]] = "pipe.alloc"() : () -> !pipe.ring<tensor<64x32xf16>, 2 : i64>
// CHECK-NEXT:    %[[VALUES_FULL:.*]] = "pipe.init"() {count = 1 : i64}
// CHECK-NEXT:    %[[VALUES_FREE:.*]] = "pipe.init"() {count = 2 : i64}

// The first iteration stops short of its second dot. Each later one starts that dot behind its own
// first, and works out the exponentials while it runs. The transposition costs nothing.
// CHECK:         "pipe.partition"
// CHECK:           %[[QUERIES:.*]] = "pipe.slot"(%[[TOP]],
// CHECK:           "pipe.dot"(%[[QUERIES]],
// CHECK-NOT:       "pipe.dot"
// CHECK:           "pipe.pack"
// CHECK:           scf.for
// CHECK:             "pipe.wait"(%[[KEYS_FULL]],
// CHECK:             %[[TURNED:.*]] = "pipe.slot"(%[[KEYS]], {{.*}} -> !pipe.buffer<tensor<32x64xf16>, 1 : i64>
// CHECK:             %[[SCORES:.*]] = "pipe.dot"(%[[QUERIES]], %[[TURNED]],
// CHECK:             "pipe.wait"(%[[VALUES_FULL]],
// CHECK:             %[[TOTAL:.*]] = "pipe.dot"(%[[WEIGHTS:arg[0-9]+]],
// CHECK:             "pipe.await"(%[[SCORES]]) {{.*}}pending = 1
// CHECK:             "pipe.arrive"(%[[KEYS_FREE]],
// CHECK:             math.exp2 {{.*}} : tensor<64x64xf32>
// CHECK:             "pipe.await"(%[[TOTAL]], %[[WEIGHTS]]) {{.*}}pending = 0
// CHECK:             "pipe.arrive"(%[[VALUES_FREE]],
// CHECK:             "pipe.pack"
// CHECK:             scf.yield
// CHECK:           "pipe.dot"
// CHECK:           "pipe.store"
// CHECK:         registers = 240 : i64, warps = 4

// CHECK:         "pipe.partition"
// CHECK:           "pipe.slot"(%[[BOTTOM]],
// CHECK:           %[[ROW:.*]] = arith.addi %{{[0-9]+}}, %c64_i32
// CHECK:           "pipe.store"(%{{[0-9]+}}, %{{[0-9]+}}, %[[ROW]],
// CHECK:         registers = 240 : i64, warps = 4

// CHECK:         "pipe.partition"
// CHECK-COUNT-2:   "pipe.load"
// CHECK:           scf.for
// CHECK:             "pipe.wait"(%[[KEYS_FREE]],
// CHECK:             "pipe.load"({{.*}}, %[[KEYS_FULL]],
// CHECK:             "pipe.wait"(%[[VALUES_FREE]],
// CHECK:             "pipe.load"({{.*}}, %[[VALUES_FULL]],
// CHECK:         registers = 24 : i64, warps = 1
func.func @attention(%q: !array, %k: !array, %v: !array, %out: !array, %programs: i64)
    attributes {tile.masked, tile.config = {warp_specialize = true}} {
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %128 = arith.constant 128 : i32
  %length = arith.constant 1024 : i32
  %no_scores = arith.constant dense<0.0> : !scores
  %no_total = arith.constant dense<0.0> : !total
  %no_sums = arith.constant dense<0.0> : !sums
  %qs = "tile.describe"(%q) {order = [0, 1]} : (!array) -> !tile.descriptor<!queries>
  %ks = "tile.describe"(%k) {order = [0, 1]} : (!array) -> !tile.descriptor<!keys>
  %vs = "tile.describe"(%v) {order = [0, 1]} : (!array) -> !tile.descriptor<!keys>
  %outs = "tile.describe"(%out) {order = [0, 1]} : (!array) -> !tile.descriptor<!queries>
  "tile.grid"(%programs) ({
  ^bb0(%position: i64):
    %tile = arith.trunci %position : i64 to i32
    %row = arith.muli %tile, %128 : i32
    %query = "tile.bulk_load"(%qs, %row, %0) : (!tile.descriptor<!queries>, i32, i32) -> !queries
    %last:2 = scf.for %at = %0 to %length step %64 iter_args(%total = %no_total, %sums = %no_sums) -> (!total, !sums) : i32 {
      %key = "tile.bulk_load"(%ks, %at, %0) : (!tile.descriptor<!keys>, i32, i32) -> !keys
      %turned = "tile.transpose"(%key) {order = [1, 0]} : (!keys) -> tensor<32x64xf16>
      %scores = "tile.dot"(%query, %turned, %no_scores) : (!queries, tensor<32x64xf16>, !scores) -> !scores
      %powers = math.exp2 %scores : !scores
      %sum = "tile.reduce"(%powers) {combiner = "addf", axis = 1} : (!scores) -> !sums
      %next_sums = arith.addf %sums, %sum : !sums
      %weights = arith.truncf %powers : !scores to !weights
      %value = "tile.bulk_load"(%vs, %at, %0) : (!tile.descriptor<!keys>, i32, i32) -> !keys
      %next = "tile.dot"(%weights, %value, %total) : (!weights, !keys, !total) -> !total
      scf.yield %next, %next_sums : !total, !sums
    }
    %divisor = "tile.broadcast"(%last#1) {axes = [0]} : (!sums) -> !total
    %mean = arith.divf %last#0, %divisor : !total
    %rounded = arith.truncf %mean : !total to !queries
    "tile.bulk_store"(%outs, %rounded, %row, %0) : (!tile.descriptor<!queries>, !queries, i32, i32) -> ()
  }) {warps = 8, stages = 2} : (i64) -> ()
  return
}
