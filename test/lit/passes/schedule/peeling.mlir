// Only a loop's last iteration pays for out-of-bounds elements.

// RUN: tile-opt %s --tile-tiling=tiles=n:64 --tile-mask-padding --tile-lower-views --cse \
// RUN:   --tile-schedule=stages=1 --tile-simplify | FileCheck %s

!vector = !tile.view<f32, [["n"]]>
!cell = !tile.view<f32, [[]]>
!whole = tensor<?xf32, ["n"]>

// CHECK-LABEL: func.func @maximum
// CHECK:         %[[FULL:[0-9]+]]{{.*}} = scf.for %{{.*}} to %[[MIDDLE:[0-9]+]] step
// CHECK-NOT:       {{arith.select|arith.cmpi}}
// CHECK:           "tile.load"{{.*}} : (!tile.pointer<f32>, tensor<64xi64>) ->
// CHECK-NOT:       {{arith.select|arith.cmpi}}
// CHECK:           scf.yield
// CHECK:         scf.for %{{.*}} = %[[MIDDLE]] to {{.*}} = %[[FULL]]
// CHECK:           "tile.load"{{.*}} tensor<64xi1>) ->
// CHECK:           arith.select
// CHECK:         {tt.num_stages = 1 : i32}
func.func @maximum(%x: !vector, %out: !cell) attributes {tile.small_indices} {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!vector) -> !whole
  %1 = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!cell, f32) -> ()
  return
}
