// How few passes a streamed axis takes.

// RUN: tile-opt %s --tile-form-folds --tile-tiling='tiles=n:64 splits=1' | FileCheck %s --implicit-check-not=scf.for
// RUN: tile-opt %s --tile-form-folds --tile-tiling='tiles=n:64 splits=4' | FileCheck %s --check-prefix=SPLIT

// Without its fold, a softmax takes two passes, and each is a grid of its own.
// RUN: tile-opt %s --tile-tiling='tiles=n:64 splits=4' | FileCheck %s --check-prefix=UNFOLDED
// UNFOLDED-LABEL: func.func @running_rescale
// UNFOLDED-COUNT-3: "tile.grid"
// UNFOLDED-LABEL: func.func @scan_carries_its_total

!vector = !tile.view<f32, [["n"]]>
!cell = !tile.view<f32, [[]]>
!whole = tensor<?xf32, ["n"]>
#load = array<i32: 1, 0, 0, 0>
#store = array<i32: 1, 1, 0, 0>

// CHECK-LABEL: func.func @independent_reductions
// CHECK:         scf.for
// CHECK-NOT:       "tile.reduce"
// CHECK:           "tile.load"
// CHECK-NOT:       "tile.load"
// CHECK:           scf.yield
// CHECK-COUNT-2: "tile.reduce"

// Four programs write their parts, and a second grid joins them with no atomic.
// SPLIT-LABEL: func.func @independent_reductions
// SPLIT-COUNT-2: "tile.alloc"({{.*}}) {{.*}} -> !tile.view<f32, {{\[\[}}4]]>
// SPLIT:         "tile.grid"(%c4_i64{{[_0-9]*}})
// SPLIT:           "tile.load"
// SPLIT-COUNT-2:   "tile.store"
// SPLIT:         "tile.grid"
// SPLIT-NOT:       "tile.atomic"
// SPLIT:           arith.subf
// SPLIT-NEXT:      "tile.store"(%arg1,
func.func @independent_reductions(%x: !vector, %out: !cell) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %high = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!whole) -> f32
  %low = "tile.reduce"(%0) {combiner = "minimumf", axis = 0} : (!whole) -> f32
  %range = arith.subf %high, %low : f32
  "tile.store"(%out, %range) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}

// CHECK-LABEL: func.func @dependent_reductions
// CHECK:         scf.for
// CHECK:           arith.maximumf
// CHECK:         scf.for
// CHECK:           arith.subf

// SPLIT-LABEL: func.func @dependent_reductions
// SPLIT-COUNT-3: "tile.grid"
func.func @dependent_reductions(%x: !vector, %out: !cell) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %high = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!whole) -> f32
  %1 = "tile.broadcast"(%high) {axes = []} : (f32) -> !whole
  %2 = arith.subf %0, %1 : !whole
  %sum = "tile.reduce"(%2) {combiner = "addf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %sum) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}

// The same with an exp takes one pass: each iteration rescales the sum so far to the new maximum.
// CHECK-LABEL: func.func @running_rescale
// CHECK:         scf.for
// CHECK:           "tile.load"
// CHECK:           arith.maximumf
// CHECK-COUNT-2:   math.exp
// CHECK:           scf.yield

// SPLIT-LABEL: func.func @running_rescale
// SPLIT-COUNT-2: "tile.grid"
func.func @running_rescale(%x: !vector, %out: !cell) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %high = "tile.reduce"(%0) {combiner = "maximumf", axis = 0} : (!whole) -> f32
  %1 = "tile.broadcast"(%high) {axes = []} : (f32) -> !whole
  %2 = arith.subf %0, %1 : !whole
  %3 = math.exp %2 : !whole
  %sum = "tile.reduce"(%3) {combiner = "addf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %sum) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}

// CHECK-LABEL: func.func @scan_carries_its_total
// CHECK:         scf.for {{.*}} iter_args({{.*}}) -> (f32)
// CHECK:           "tile.scan"{{.*}} -> tensor<64xf32>
// CHECK:           "tile.store"
// CHECK:           scf.yield

// The first grid sums each part, and the second sums the parts before its own.
// SPLIT-LABEL: func.func @scan_carries_its_total
// SPLIT:         "tile.grid"
// SPLIT-NOT:       "tile.scan"
// SPLIT:         "tile.grid"
// SPLIT:           "tile.reduce"
// SPLIT:           "tile.scan"
func.func @scan_carries_its_total(%x: !vector, %out: !vector) {
  %n = "tile.size"(%x) {axis = 0} : (!vector) -> i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = #load} : (!vector) -> !whole
  %1 = "tile.scan"(%0) {combiner = "addf", axis = 0} : (!whole) -> !whole
  "tile.store"(%out, %1) {operandSegmentSizes = #store} : (!vector, !whole) -> ()
  return
}
