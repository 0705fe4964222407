// RUN: tile-opt %s --tile-differentiate | FileCheck %s
// RUN: tile-opt %s --tile-differentiate=deterministic=true | FileCheck %s --check-prefix=EXACT

// The gradient of a read by index is a scatter-add in 32 bits, and does not read the table.
// CHECK-LABEL: func.func @lookup_backward
// CHECK-NOT:     "table"
// CHECK-SAME:    !tile.view<f32, {{\[\[}}"c"]]> {tile.name = "table.sum"}
// CHECK:         "tile.atomic"{{.*}}kind = "add"

// EXACT-LABEL: func.func @lookup_backward(
// EXACT:         "tile.atomic"{{.*}}kind = "max"
// EXACT-LABEL: func.func @lookup_backward1
// EXACT:         %[[RAISED:.*]] = arith.addf %{{.*}}, %[[SHIFT:[0-9]+]] : tensor<?xf64
// EXACT-NEXT:    %[[ROUNDED:.*]] = arith.subf %[[RAISED]], %[[SHIFT]]
// EXACT-NEXT:    "tile.atomic"({{.*}}%[[ROUNDED]]{{.*}}kind = "add"
func.func @lookup(
    %table: !tile.view<f16, [["c"]]> {tile.name = "table"},
    %ids: !tile.view<i64, [["m"]]> {tile.name = "ids"},
    %out: !tile.view<f16, [["m"]]> {tile.name = "out"}) {
  %m = "tile.size"(%ids) {axis = 0} : (!tile.view<i64, [["m"]]>) -> i64
  "tile.axis"(%m) {label = "m"} : (i64) -> ()
  %at = "tile.load"(%ids) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
      : (!tile.view<i64, [["m"]]>) -> tensor<?xi64, ["m"]>
  %x = "tile.load"(%table, %at) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f16, [["c"]]>, tensor<?xi64, ["m"]>) -> tensor<?xf16, ["m"]>
  "tile.store"(%out, %x) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!tile.view<f16, [["m"]]>, tensor<?xf16, ["m"]>) -> ()
  return
}
