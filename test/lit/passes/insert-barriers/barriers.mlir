// RUN: tile-opt %s --tile-insert-barriers | FileCheck %s --implicit-check-not=tile.barrier

!view = !tile.view<f32, [[64]]>
!data = tensor<64xf32>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>
#atomic = array<i32: 1, 1, 0, 0, 0>

// CHECK-LABEL: func.func @write_read_write
// CHECK:         "tile.store"
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    "tile.load"
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    "tile.store"
func.func @write_read_write(%x: !view, %t: !data) {
  %reversed = "tile.slice"(%x) {axis = 0, start = unit, stop = unit, step = -1} : (!view) -> !view
  "tile.grid"() ({
    "tile.store"(%x, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    %0 = "tile.load"(%reversed) {operandSegmentSizes = #load} : (!view) -> !data
    "tile.store"(%x, %0) {operandSegmentSizes = #store} : (!view, !data) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @reads_and_other_arrays
func.func @reads_and_other_arrays(%x: !view, %y: !view, %z: !view) {
  "tile.grid"() ({
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
    "tile.store"(%y, %0) {operandSegmentSizes = #store} : (!view, !data) -> ()
    %1 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
    "tile.store"(%z, %1) {operandSegmentSizes = #store} : (!view, !data) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @a_barrier_is_there
// CHECK:         "tile.barrier"
func.func @a_barrier_is_there(%x: !view, %t: !data) {
  "tile.grid"() ({
    "tile.store"(%x, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    "tile.barrier"() : () -> ()
    %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @atomics_of_one_kind_commute
// CHECK-COUNT-2: kind = "add"
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    kind = "max"
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    %[[SEEN:.*]] = "tile.atomic"
// CHECK-NEXT:    "tile.store"(%arg1, %[[SEEN]])
func.func @atomics_of_one_kind_commute(%x: !view, %y: !view, %t: !data) {
  "tile.grid"() ({
    %0 = "tile.atomic"(%x, %t) {kind = "add", operandSegmentSizes = #atomic} : (!view, !data) -> !data
    %1 = "tile.atomic"(%x, %t) {kind = "add", operandSegmentSizes = #atomic} : (!view, !data) -> !data
    %2 = "tile.atomic"(%x, %t) {kind = "max", operandSegmentSizes = #atomic} : (!view, !data) -> !data
    %seen = "tile.atomic"(%x, %t) {kind = "max", operandSegmentSizes = #atomic} : (!view, !data) -> !data
    "tile.store"(%y, %seen) {operandSegmentSizes = #store} : (!view, !data) -> ()
  }) : () -> ()
  return
}

// The barrier in the branch may not have run.
// CHECK-LABEL: func.func @branch
// CHECK:         scf.if
// CHECK-NEXT:      "tile.barrier"
// CHECK-NEXT:      "tile.load"
// CHECK-NEXT:    {{^ *[}]$}}
// CHECK-NEXT:    "tile.barrier"
// CHECK-NEXT:    "tile.load"
func.func @branch(%x: !view, %t: !data, %taken: i1) {
  "tile.grid"() ({
    "tile.store"(%x, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    scf.if %taken {
      %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
    }
    %1 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
  }) : () -> ()
  return
}

// The load follows the store of the iteration before.
// CHECK-LABEL: func.func @loop
// CHECK:         scf.for
// CHECK-NEXT:      "tile.barrier"
// CHECK-NEXT:      "tile.load"
// CHECK-NEXT:      "tile.barrier"
// CHECK-NEXT:      "tile.store"
func.func @loop(%x: !view, %t: !data, %n: i64, %step: i64) {
  "tile.grid"() ({
    scf.for %i = %step to %n step %step : i64 {
      %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!view) -> !data
      "tile.store"(%x, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    }
  }) : () -> ()
  return
}

// Iterations that store tiles side by side cannot meet. Those that store overlapping windows can.
// CHECK-LABEL: func.func @stores_in_a_loop
// CHECK:         scf.for
// CHECK:           "tile.store"
// CHECK:         scf.for
// CHECK:           "tile.barrier"
// CHECK-NEXT:      "tile.store"
!long = !tile.view<f32, [[128]]>
func.func @stores_in_a_loop(%x: !long, %y: !long, %t: !data, %n: i64, %step: i64) {
  %tiles = "tile.tile"(%x) {shape = [64], strides = [-1], dilation = [1], floor_mode = false}
      : (!long) -> !tile.view<f32, [[2], [64]]>
  %windows = "tile.tile"(%y) {shape = [64], strides = [32], dilation = [1], floor_mode = false}
      : (!long) -> !tile.view<f32, [[3], [64]]>
  "tile.grid"() ({
    scf.for %i = %step to %n step %step : i64 {
      %tile = "tile.index"(%tiles, %i) {positions = ["?"]} : (!tile.view<f32, [[2], [64]]>, i64) -> !view
      "tile.store"(%tile, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    }
    scf.for %i = %step to %n step %step : i64 {
      %window = "tile.index"(%windows, %i) {positions = ["?"]} : (!tile.view<f32, [[3], [64]]>, i64) -> !view
      "tile.store"(%window, %t) {operandSegmentSizes = #store} : (!view, !data) -> ()
    }
  }) : () -> ()
  return
}
