// RUN: tile-opt %s --convert-tile-to-triton | FileCheck %s

!floats = !tile.view<f32, [[64]]>
!bools = !tile.view<i1, [[64]]>
!counts = !tile.view<ui32, [[64]]>
!halves = !tile.view<bf16, [[64]]>
!f = !tile.pointer<f32>
!at = tensor<64xi32>
!x = tensor<64xf32>
!mask = tensor<64xi1>

func.func @effects(%floats: !floats, %bools: !bools, %counts: !counts, %halves: !halves)
    attributes {tile.masked} {
  %one = arith.constant 1 : i64
  %f = "tile.address"(%floats) : (!floats) -> !f
  %b = "tile.address"(%bools) : (!bools) -> !tile.pointer<i1>
  %c = "tile.address"(%counts) : (!counts) -> !tile.pointer<ui32>
  %h = "tile.address"(%halves) : (!halves) -> !tile.pointer<bf16>
  "tile.grid"(%one) ({
  ^bb0(%i: i64):
    %at = "tile.iota"() : () -> !at

    // A bool is a byte.
    // CHECK:      %[[BYTES:.*]] = "tt.load"({{.*}}) {cache = 3 : i32, {{.*}} -> tensor<64xi8>
    // CHECK:      %[[ON:.*]] = arith.cmpi ne, %[[BYTES]],
    // CHECK:      arith.extui %[[ON]] : tensor<64xi1> to tensor<64xi8>
    // CHECK-NEXT: "tt.store"({{.*}}) {cache = 5 : i32
    %on = "tile.load"(%b, %at) {cache_modifier = ".cg", operandSegmentSizes = array<i32: 1, 1, 0, 0>}
        : (!tile.pointer<i1>, !at) -> !mask
    "tile.store"(%b, %on, %at) {cache_modifier = ".cs", operandSegmentSizes = array<i32: 1, 1, 1, 0>}
        : (!tile.pointer<i1>, !mask, !at) -> ()

    // CHECK: "tt.load"({{.*}}) {evict = 2 : i32
    // CHECK: "tt.load"({{.*}}) {isVolatile = true
    // CHECK: "tt.barrier"
    %x = "tile.load"(%f, %at) {eviction_policy = "evict_first", operandSegmentSizes = array<i32: 1, 1, 0, 0>}
        : (!f, !at) -> !x
    %y = "tile.load"(%f, %i) {volatile, operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!f, i64) -> f32
    "tile.barrier"() : () -> ()

    // Elements that an atomic skips give zero.
    // CHECK: %[[OLD:.*]] = "tt.atomic_rmw"({{.*}}, %[[ON]]) {atomic_rmw_op = 8 : i32, {{.*}} scope = 2 : i32, sem = 1 : i32}
    // CHECK: arith.select %[[ON]], %[[OLD]],
    %count = "tile.atomic"(%c, %at, %at, %on)
        {kind = "max", ordering = "relaxed", scope = "cta", operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>}
        : (!tile.pointer<ui32>, !at, !at, !mask) -> !at

    // CHECK: "tt.atomic_rmw"({{.*}}) {atomic_rmw_op = 5 : i32
    %half = arith.truncf %x : !x to tensor<64xbf16>
    %sum = "tile.atomic"(%h, %half, %at) {kind = "add", operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
        : (!tile.pointer<bf16>, tensor<64xbf16>, !at) -> tensor<64xbf16>

    // A float's maximum is a signed maximum or an unsigned minimum of its bits.
    // CHECK: "tt.bitcast"(%{{.*}}) : (!tt.ptr<f32>) -> !tt.ptr<i32>
    // CHECK: "tt.atomic_rmw"({{.*}}) {atomic_rmw_op = 6 : i32
    // CHECK: "tt.atomic_rmw"({{.*}}) {atomic_rmw_op = 9 : i32
    %most = "tile.atomic"(%f, %y, %i) {kind = "max", operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
        : (!f, f32, i64) -> f32

    // CHECK: scf.if
    // CHECK:   "tt.atomic_cas"
    %swapped = "tile.atomic"(%f, %x, %at, %on, %x) {kind = "cas", operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}
        : (!f, !x, !at, !mask, !x) -> !x

    // CHECK: "tt.print"({{.*}}) {hex = false, isSigned = array<i32: 0, 0>, {{.*}}prefix = "100%s \22tt.barrier\22()"}
    "tile.print"(%count, %on) {text = "100%s \22tt.barrier\22()", unsigned = [0],
        operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (!at, !mask) -> ()

    // CHECK: "tt.assert"(%[[ON]]) {message = "all are set"}
    "tile.assert"(%on) {message = "all are set"} : (!mask) -> ()
  }) : (i64) -> ()
  return
}
