// RUN: tile-opt %s --convert-tile-to-triton | FileCheck %s

// CHECK:      ^bb0(%[[N:.*]]: i64):
// CHECK-NEXT: "tt.get_program_id"
// CHECK-NEXT: %[[I:.*]] = arith.extsi
func.func @division(%n: i64, %programs: i64) {
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    // CHECK-NEXT: %[[THREE:.*]] = arith.constant 3
    // CHECK-NEXT: arith.constant 32
    %3 = arith.constant 3 : i64
    %32 = arith.constant 32 : i64

    // A position is not negative.
    // CHECK-NEXT: arith.divui %[[I]], %[[THREE]]
    %a = arith.floordivsi %i, %3 : i64

    // CHECK-NEXT: %[[FIVE:.*]] = arith.constant 5
    // CHECK-NEXT: arith.shrsi %[[N]], %[[FIVE]]
    %b = arith.floordivsi %n, %32 : i64

    // LLVM must never see a divisor of zero.
    // CHECK:      %[[IS_ZERO:.*]] = arith.cmpi eq, %[[N]],
    // CHECK:      %[[SAFE:.*]] = arith.select %[[IS_ZERO]], %{{.*}}, %[[N]]
    // CHECK-NEXT: arith.remui %[[I]], %[[SAFE]]
    %c = arith.remui %i, %n : i64
  }) : (i64) -> ()
  return
}
