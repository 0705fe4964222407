// RUN: tile-opt %s --tile-clear-gaps | FileCheck %s

// The programs that write the array read the offsets first, and clear last.
// CHECK-LABEL: func.func @rows
// CHECK-NOT: tile.gaps
// CHECK: tile.grid
// CHECK-COUNT-2: tile.load
// CHECK: tile.store
// CHECK: scf.for
// CHECK: tile.store
// CHECK-NOT: tile.grid
func.func @rows(%offsets: !tile.view<i64, [["b"]]>, %out: !tile.view<f32, [["n"]]> {tile.gaps = {offsets = 0}}, %x: f32, %rows: i64) {
  "tile.grid"(%rows) ({
  ^bb0(%row: i64):
    "tile.store"(%out, %x, %row) {operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (!tile.view<f32, [["n"]]>, f32, i64) -> ()
  }) : (i64) -> ()
  return
}
