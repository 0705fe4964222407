// RUN: tile-opt %s --tile-schedule --cse -o %t
// RUN: FileCheck %s < %t

// A grid that has been scheduled is left alone.
// RUN: tile-opt %t --tile-schedule | diff - %t

#print = array<i32: 2, 0, 0, 0, 0, 0, 0, 0>

// The last axis runs fastest, and one of size 1 costs nothing.
// CHECK-LABEL: func.func @row_major
// CHECK:         ^bb0(%[[PROGRAM:[a-z0-9]+]]: i64):
// CHECK-DAG:       %[[J:.*]] = arith.remsi %[[PROGRAM]], %[[COLUMNS:.*]] : i64
// CHECK-DAG:       %[[I:.*]] = arith.divsi %[[PROGRAM]], %[[COLUMNS]] : i64
// CHECK-NEXT:      %[[ROW:.*]] = "tile.assume"(%[[I]]) {high = 2 : i64, low = 0 : i64}
// CHECK-NEXT:      %[[COLUMN:.*]] = "tile.assume"(%[[J]]) {high = 4 : i64, low = 0 : i64}
// CHECK-NEXT:      "tile.print"(%[[ROW]], %[[COLUMN]])
// CHECK-NEXT:    stages = 3 : i64, warps = 4 : i64
func.func @row_major() attributes {tile.masked} {
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %c5 = arith.constant 5 : i64
  "tile.grid"(%c3, %c1, %c5) ({
  ^bb0(%i: i64, %only: i64, %j: i64):
    "tile.print"(%i, %j) {text = "", unsigned = [], operandSegmentSizes = #print} : (i64, i64) -> ()
  }) : (i64, i64, i64) -> ()
  return
}

// A launch has at most 2^31 - 1 programs.
// CHECK-LABEL: func.func @past_the_hardware
// CHECK:         %[[COUNT:.*]] = arith.maxsi %arg0,
// CHECK:         %[[MOST:.*]] = arith.constant 2147483647
// CHECK-NEXT:    %[[PROGRAMS:.*]] = arith.minsi %[[COUNT]], %[[MOST]]
// CHECK-NEXT:    "tile.grid"(%[[PROGRAMS]])
// CHECK:           scf.for %[[I:.*]] = %{{.*}} to %[[COUNT]] step %[[MOST]]
// CHECK-NEXT:        "tile.print"(%[[I]], %[[I]])
func.func @past_the_hardware(%count: i64) attributes {tile.masked} {
  "tile.grid"(%count) ({
  ^bb0(%i: i64):
    "tile.print"(%i, %i) {text = "", unsigned = [], operandSegmentSizes = #print} : (i64, i64) -> ()
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @guarded_instead
// CHECK:         %[[SMALL:.*]] = "tile.assume"({{.*}}) {high = 1073741824 : i64
// CHECK:         "tile.grid"(%[[SMALL]])
// CHECK-NOT:       scf.for
func.func @guarded_instead(%count: i64) attributes {tile.masked, tile.small_indices} {
  "tile.grid"(%count) ({
  ^bb0(%i: i64):
    "tile.print"(%i, %i) {text = "", unsigned = [], operandSegmentSizes = #print} : (i64, i64) -> ()
  }) : (i64) -> ()
  return
}
