// RUN: tile-opt %s --tile-differentiate | FileCheck %s
// RUN: tile-opt %s --tile-differentiate=wanted=v | FileCheck %s --check-prefix=VALUES
// RUN: tile-opt %s --tile-differentiate=sizes=d:2048,e:2048,m:4096,n:4096 | FileCheck %s --check-prefix=WIDE
// RUN: not tile-opt %s --tile-differentiate=wanted=x 2>&1 | FileCheck %s --check-prefix=NAME

// The forward saves one number for each row: its maximum and its sum, as one shift.
// CHECK-LABEL: func.func @attention_forward
// CHECK-SAME:    %[[SAVED:arg[0-9]+]]: !tile.view<f32, {{\[\[}}"m"]]> {tile.name = "saved0"})
// CHECK:         %[[LOG:.*]] = math.log2
// CHECK-NEXT:    %[[SHIFT:.*]] = arith.subf %{{.*}}, %[[LOG]]
// CHECK-NEXT:    "tile.store"(%[[SAVED]], %[[SHIFT]])

// The queries' kernel sums dy * y along e, and nothing along the keys.
// CHECK-LABEL: func.func @attention_backward(
// CHECK-SAME:    "q.gradient"
// CHECK-NOT:     "tile.reduce"
// CHECK:         "tile.reduce"{{.*}} (tensor<?x?xf32, ["m", "e"]>)
// CHECK-NOT:     "tile.reduce"

// The keys and the values share a kernel, which has one exponential.
// CHECK-LABEL: func.func @attention_backward1
// CHECK-SAME:    "v.gradient"
// CHECK-SAME:    "k.gradient"
// CHECK:         math.exp2
// CHECK-NOT:     {{math.exp|tile.reduce|tile.atomic|func.func}}

// VALUES-LABEL:   func.func @attention_backward(
// VALUES-COUNT-2:   "tile.dot"
// VALUES-NOT:       {{tile.dot|func.func}}

// Each tile of a wide gradient would compute the weights again, so they go through scratch.
// WIDE: func.func @attention_backward{{.*}}"chunk0"{{.*}}"start"

// NAME: no array of floats is named 'x'
func.func @attention(%arg0: !tile.view<f16, [["m", "d"]]> {tile.name = "q"}, %arg1: !tile.view<f16, [["n", "d"]]> {tile.name = "k"}, %arg2: !tile.view<f16, [["n", "e"]]> {tile.name = "v"}, %arg3: !tile.view<f16, [["m", "e"]]> {tile.name = "out"}) {
  %0 = "tile.size"(%arg0) {axis = 0 : i64} : (!tile.view<f16, [["m", "d"]]>) -> i64
  "tile.axis"(%0) {label = "m"} : (i64) -> ()
  %1 = "tile.size"(%arg0) {axis = 1 : i64} : (!tile.view<f16, [["m", "d"]]>) -> i64
  "tile.axis"(%1) {label = "d"} : (i64) -> ()
  %2 = "tile.size"(%arg1) {axis = 0 : i64} : (!tile.view<f16, [["n", "d"]]>) -> i64
  "tile.axis"(%2) {label = "n"} : (i64) -> ()
  %3 = "tile.size"(%arg2) {axis = 1 : i64} : (!tile.view<f16, [["n", "e"]]>) -> i64
  "tile.axis"(%3) {label = "e"} : (i64) -> ()
  %cst = arith.constant 0.000000e+00 : f32
  "tile.grid"() ({
    %4 = "tile.load"(%arg0) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!tile.view<f16, [["m", "d"]]>) -> tensor<?x?xf16, ["m", "d"]>
    %5 = "tile.load"(%arg1) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!tile.view<f16, [["n", "d"]]>) -> tensor<?x?xf16, ["n", "d"]>
    %6 = "tile.load"(%arg2) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!tile.view<f16, [["n", "e"]]>) -> tensor<?x?xf16, ["n", "e"]>
    %7 = "tile.transpose"(%5) {order = [1, 0]} : (tensor<?x?xf16, ["n", "d"]>) -> tensor<?x?xf16, ["d", "n"]>
    %8 = "tile.broadcast"(%cst) {axes = []} : (f32) -> tensor<?x?xf32, ["m", "n"]>
    %9 = "tile.dot"(%4, %7, %8) : (tensor<?x?xf16, ["m", "d"]>, tensor<?x?xf16, ["d", "n"]>, tensor<?x?xf32, ["m", "n"]>) -> tensor<?x?xf32, ["m", "n"]>
    %10 = "tile.reduce"(%9) {axis = 1 : i64, combiner = "maximumf"} : (tensor<?x?xf32, ["m", "n"]>) -> tensor<?xf32, ["m"]>
    %11 = "tile.broadcast"(%10) {axes = [0]} : (tensor<?xf32, ["m"]>) -> tensor<?x1xf32, ["m", unit]>
    %12 = "tile.broadcast"(%11) {axes = [0, 1]} : (tensor<?x1xf32, ["m", unit]>) -> tensor<?x?xf32, ["m", "n"]>
    %13 = arith.subf %9, %12 : tensor<?x?xf32, ["m", "n"]>
    %14 = math.exp %13 : tensor<?x?xf32, ["m", "n"]>
    %15 = "tile.reduce"(%14) {axis = 1 : i64, combiner = "addf"} : (tensor<?x?xf32, ["m", "n"]>) -> tensor<?xf32, ["m"]>
    %16 = "tile.broadcast"(%15) {axes = [0]} : (tensor<?xf32, ["m"]>) -> tensor<?x1xf32, ["m", unit]>
    %17 = "tile.broadcast"(%16) {axes = [0, 1]} : (tensor<?x1xf32, ["m", unit]>) -> tensor<?x?xf32, ["m", "n"]>
    %18 = arith.divf %14, %17 : tensor<?x?xf32, ["m", "n"]>
    %19 = arith.truncf %18 : tensor<?x?xf32, ["m", "n"]> to tensor<?x?xf16, ["m", "n"]>
    %20 = "tile.broadcast"(%cst) {axes = []} : (f32) -> tensor<?x?xf32, ["m", "e"]>
    %21 = "tile.dot"(%19, %6, %20) : (tensor<?x?xf16, ["m", "n"]>, tensor<?x?xf16, ["n", "e"]>, tensor<?x?xf32, ["m", "e"]>) -> tensor<?x?xf32, ["m", "e"]>
    %22 = arith.truncf %21 : tensor<?x?xf32, ["m", "e"]> to tensor<?x?xf16, ["m", "e"]>
    "tile.store"(%arg3, %22) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.view<f16, [["m", "e"]]>, tensor<?x?xf16, ["m", "e"]>) -> ()
  }) : () -> ()
  return
}
