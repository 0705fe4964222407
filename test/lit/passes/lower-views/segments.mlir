// RUN: tile-opt %s --tile-lower-views | FileCheck %s --implicit-check-not='"tile.segment"'

!values = !tile.view<f32, [[1000]]>
!row = !tile.view<f32, [["n"]]>
!data = tensor<16xf32>

// Both offsets are clamped to the values, and then one comparison keeps the elements inside both.
// CHECK-LABEL: func.func @clamped
// CHECK-DAG:     %[[START:.*]] = arith.maxsi {{.*}}%arg1
// CHECK-DAG:     %[[STOP:.*]] = arith.maxsi {{.*}}%arg2
// CHECK-DAG:     arith.minsi {{.*}}%[[START]]
// CHECK-DAG:     arith.minsi {{.*}}%[[STOP]]
// CHECK:         "tile.grid"
// CHECK:           %[[INSIDE:.*]] = arith.cmpi slt
// CHECK-NOT:       arith.cmpi
// CHECK:           "tile.store"(%{{.*}}, %arg3, %{{.*}}, %[[INSIDE]])
func.func @clamped(%x: !values, %start: i64, %stop: i64, %t: !data) attributes {tile.masked} {
  "tile.grid"() ({
    %row = "tile.segment"(%x, %start, %stop) {axis = 0, start = "?", stop = "?"} : (!values, i64, i64) -> !row
    "tile.store"(%row, %t) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!row, !data) -> ()
  }) : () -> ()
  return
}
