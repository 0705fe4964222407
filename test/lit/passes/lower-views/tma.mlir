// TMA is used exactly where it is legal. Each kernel after the first breaks one of its conditions.

// RUN: tile-opt %s --tile-lower-views=bulk-copies=true | FileCheck %s --implicit-check-not=tile.bulk_

// By default it is used only around a dot.
// RUN: tile-opt %s --tile-lower-views | FileCheck %s --check-prefix=NEVER --implicit-check-not=tile.bulk_
// RUN: tile-opt %s --tile-lower-views=bulk-copies --target=sm_80 | FileCheck %s --check-prefix=NEVER --implicit-check-not=tile.bulk_
// NEVER: "tile.load"

!matrix = !tile.view<f16, [[16, 32]]>
!box = tensor<16x32xf16>
#rows = {alignment = 16, strides = [unit, 1], stride_multiples = [8, 1]}
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// CHECK-LABEL: func.func @legal
// CHECK-DAG:     %[[X:.*]] = "tile.describe"(%arg0) {order = [0, 1]} {{.*}} -> !tile.descriptor<tensor<16x32xf16>>
// CHECK-DAG:     %[[OUT:.*]] = "tile.describe"(%arg1) {order = [1, 0]} {{.*}} -> !tile.descriptor<tensor<32x16xf16>>
// CHECK:         %[[BOX:.*]] = "tile.bulk_load"(%[[X]],
// CHECK-NEXT:    %[[TURNED:.*]] = "tile.transpose"(%[[BOX]])
// CHECK-NEXT:    "tile.bulk_store"(%[[OUT]], %[[TURNED]],
#columns = {alignment = 16, strides = [1, unit], stride_multiples = [1, 8]}
func.func @legal(%x: !matrix {tile.facts = #rows}, %out: !matrix {tile.facts = #columns}) attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!matrix, !box) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @unaligned_address_and_stride
func.func @unaligned_address_and_stride(
    %x: !matrix {tile.facts = {alignment = 8, strides = [unit, 1], stride_multiples = [8, 1]}},
    %out: !matrix {tile.facts = {alignment = 16, strides = [unit, 1], stride_multiples = [4, 1]}})
    attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!matrix, !box) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @no_unit_stride_and_a_hint
func.func @no_unit_stride_and_a_hint(
    %x: !matrix {tile.facts = {alignment = 16, stride_multiples = [8, 8]}}, %out: !matrix {tile.facts = #rows})
    attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%out, %0) {cache_modifier = ".cs", operandSegmentSizes = #store} : (!matrix, !box) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @a_fill_and_a_mask
func.func @a_fill_and_a_mask(%x: !matrix {tile.facts = #rows}, %out: !matrix {tile.facts = #rows}, %mask: tensor<16x32xi1>)
    attributes {tile.masked, tile.small_indices} {
  %negative_zero = arith.constant -0.0 : f16
  "tile.grid"() ({
    %0 = "tile.load"(%x, %negative_zero) {operandSegmentSizes = array<i32: 1, 0, 0, 1>} : (!matrix, f16) -> !box
    "tile.store"(%out, %0, %mask) {operandSegmentSizes = array<i32: 1, 1, 0, 1>} : (!matrix, !box, tensor<16x32xi1>) -> ()
  }) : () -> ()
  return
}

// TMA loads and stores are asynchronous, so they would not keep their order.
// CHECK-LABEL: func.func @in_place
func.func @in_place(%x: !matrix {tile.facts = #rows}) attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%x, %0) {operandSegmentSizes = #store} : (!matrix, !box) -> ()
  }) : () -> ()
  return
}

// The first view starts 2 bytes into a row. The second ends before its array does.
// CHECK-LABEL: func.func @slices
!wide = !tile.view<f16, [[16, 33]]>
!narrow = !tile.view<f16, [[16, 24]]>
func.func @slices(%x: !wide {tile.facts = #rows}, %out: !matrix {tile.facts = #rows}) attributes {tile.masked, tile.small_indices} {
  %shifted = "tile.slice"(%x) {axis = 1, start = 1, stop = unit, step = 1} : (!wide) -> !matrix
  %short = "tile.slice"(%out) {axis = 1, start = 0, stop = 24, step = 1} : (!matrix) -> !narrow
  "tile.grid"() ({
    %0 = "tile.load"(%shifted) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%short, %0) {operandSegmentSizes = #store} : (!narrow, !box) -> ()
  }) : () -> ()
  return
}

// A load may end anywhere in a row, but a store only at a multiple of 16 bytes.
// CHECK-LABEL: func.func @odd_rows
// CHECK:         "tile.bulk_load"
!odd = !tile.view<f16, [[16, 31]]>
func.func @odd_rows(%x: !odd {tile.facts = #rows}, %out: !odd {tile.facts = #rows}) attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!odd) -> !box
    "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!odd, !box) -> ()
  }) : () -> ()
  return
}

// A box has at most 256 elements along an axis.
// CHECK-LABEL: func.func @long_edge
func.func @long_edge(%x: !matrix {tile.facts = #rows}, %out: !matrix {tile.facts = #rows}) attributes {tile.masked, tile.small_indices} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> tensor<512x32xf16>
    "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!matrix, tensor<512x32xf16>) -> ()
  }) : () -> ()
  return
}

// Its coordinates have 32 bits.
// CHECK-LABEL: func.func @large_indices
func.func @large_indices(%x: !matrix {tile.facts = #rows}, %out: !matrix {tile.facts = #rows}) attributes {tile.masked} {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!matrix) -> !box
    "tile.store"(%out, %0) {operandSegmentSizes = #store} : (!matrix, !box) -> ()
  }) : () -> ()
  return
}
