// RUN: tile-opt %s --tile-narrow-indices | FileCheck %s

!vector = !tile.view<f32, [["n"]]>
#print = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>

// The low half of a sum or a product follows from the low halves, however large they are.
// CHECK-LABEL: func.func @truncated_in_the_end
// CHECK:         arith.trunci %arg0 : i64 to i32
// CHECK:         %[[SQUARE:.*]] = arith.muli {{.*}} : i32
// CHECK-NEXT:    %[[SUM:.*]] = arith.addi %[[SQUARE]], {{.*}} : i32
// CHECK-NEXT:    "tile.print"(%[[SUM]])
func.func @truncated_in_the_end(%any: i64) {
  "tile.grid"() ({
    %square = arith.muli %any, %any : i64
    %sum = arith.addi %square, %any : i64
    %low = arith.trunci %sum : i64 to i32
    "tile.print"(%low) {text = "", unsigned = [], operandSegmentSizes = #print} : (i32) -> ()
  }) : () -> ()
  return
}

// A quotient needs all the bits.
// CHECK-LABEL: func.func @quotient_of_a_wide_value
// CHECK:         %[[QUOTIENT:.*]] = arith.divsi %arg0, {{.*}} : i64
// CHECK-NEXT:    arith.trunci %[[QUOTIENT]]
func.func @quotient_of_a_wide_value(%any: i64) {
  "tile.grid"() ({
    %c3 = arith.constant 3 : i64
    %quotient = arith.divsi %any, %c3 : i64
    %low = arith.trunci %quotient : i64 to i32
    "tile.print"(%low) {text = "", unsigned = [], operandSegmentSizes = #print} : (i32) -> ()
  }) : () -> ()
  return
}

// -2^31 / -1 does not fit, though both operands do.
// CHECK-LABEL: func.func @quotient_that_may_not_fit
// CHECK:         arith.divsi {{.*}} : i64
func.func @quotient_that_may_not_fit(%a: i32, %b: i32) {
  "tile.grid"() ({
    %0 = arith.extsi %a : i32 to i64
    %1 = arith.extsi %b : i32 to i64
    %2 = arith.divsi %0, %1 : i64
    "tile.print"(%2) {text = "", unsigned = [], operandSegmentSizes = #print} : (i64) -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: func.func @small_sizes
// CHECK:         scf.for {{.*}} : i32 {
// CHECK:           arith.cmpi slt, {{.*}} : i32
// CHECK:           %[[SQUARE:.*]] = arith.muli {{.*}} : i64
// CHECK:           arith.cmpi sgt, %[[SQUARE]], {{.*}} : i64
func.func @small_sizes(%x: !vector) attributes {tile.small_indices} {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    %c0 = arith.constant 0 : i64
    %c1 = arith.constant 1 : i64
    scf.for %j = %c0 to %n step %c1 : i64 {
      %below = arith.cmpi slt, %j, %i : i64
      %square = arith.muli %j, %j : i64
      %above = arith.cmpi sgt, %square, %i : i64
      %both = arith.andi %below, %above : i1
      "tile.assert"(%both) {message = ""} : (i1) -> ()
    }
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @large_sizes
// CHECK-NOT:     i32
// CHECK:         return
func.func @large_sizes(%x: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    %c1 = arith.constant 1 : i64
    scf.for %j = %i to %n step %c1 : i64 {
      %same = arith.cmpi eq, %j, %i : i64
      "tile.assert"(%same) {message = ""} : (i1) -> ()
    }
  }) : (i64) -> ()
  return
}

// The bounds fit, but the counter's last step might not.
// CHECK-LABEL: func.func @counter_that_may_wrap
// CHECK:         scf.for {{.*}} : i64 {
func.func @counter_that_may_wrap(%stop: i32) {
  "tile.grid"() ({
    %c0 = arith.constant 0 : i64
    %c2 = arith.constant 2 : i64
    %wide = arith.extsi %stop : i32 to i64
    scf.for %j = %c0 to %wide step %c2 : i64 {
      "tile.barrier"() : () -> ()
    }
  }) : () -> ()
  return
}

// A guard stays on the host. On the device an assumption has done its work.
// CHECK-LABEL: func.func @assumptions
// CHECK:         "tile.assume"
// CHECK:         "tile.grid"
// CHECK-NOT:       "tile.assume"
// CHECK:           arith.cmpi slt, {{.*}} : i32
func.func @assumptions(%a: i64, %b: i64) {
  %guarded = "tile.assume"(%a) {low = 0, high = 100} : (i64) -> i64
  "tile.grid"() ({
    %assumed = "tile.assume"(%b) {low = 0, high = 100} : (i64) -> i64
    %less = arith.cmpi slt, %guarded, %assumed : i64
    "tile.assert"(%less) {message = ""} : (i1) -> ()
  }) : () -> ()
  return
}
