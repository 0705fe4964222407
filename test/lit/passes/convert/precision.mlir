// RUN: tile-opt %s --split-input-file --convert-tile-to-triton | FileCheck %s

// An f32 result gets the accurate functions.
// CHECK:     "tt.extern_elementwise"({{.*}}symbol = "__nv_expf"}
// CHECK:     "tt.precise_divf"
// CHECK:     "tt.precise_sqrt"
// CHECK:     func.func @accurate
func.func @accurate(%x: f32, %programs: i64) {
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %e = math.exp %x : f32
    %q = arith.divf %x, %e : f32
    %r = math.sqrt %q : f32
    %half = arith.truncf %r : f32 to f16
    %whole = arith.fptosi %q : f32 to i32
  }) : (i64) -> ()
  return
}

// -----

// Rounding to 16 bits hides the error of the fast ones, but a division would show a flush to 0.
// CHECK:      %[[SCALED:.*]] = arith.mulf
// CHECK-NEXT: %[[ROOT:.*]] = math.exp2 %[[SCALED]]
// CHECK-NEXT: "tt.extern_elementwise"(%[[ROOT]], %[[ROOT]]) {{.*}}symbol = "__nv_fmul_rn"
// CHECK-NEXT: arith.divf
// CHECK:      func.func @rounded
func.func @rounded(%x: f32, %programs: i64) {
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %e = math.exp %x : f32
    %q = arith.divf %x, %e : f32
    %half = arith.truncf %q : f32 to f16
  }) : (i64) -> ()
  return
}

// -----

// A maximum alone allows nothing, and keeps the product that it is taken from out of an FMA.
// CHECK:      symbol = "__nv_fmul_rn"
// CHECK:      symbol = "__nv_expf"
// CHECK-NEXT: "tt.precise_divf"
// CHECK:      func.func @shifted
func.func @shifted(%x: f32, %programs: i64) {
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %square = arith.mulf %x, %x : f32
    %row = "tile.broadcast"(%square) {axes = []} : (f32) -> tensor<8xf32>
    %most = "tile.reduce"(%row) {combiner = "maximumf", axis = 0} : (tensor<8xf32>) -> f32
    %below = arith.subf %square, %most : f32
    %e = math.exp %below : f32
    %q = arith.divf %e, %x : f32
    %whole = arith.fptosi %q : f32 to i32
  }) : (i64) -> ()
  return
}

// -----

// An earlier pass may allow them.
// CHECK:      math.exp2
// CHECK:      arith.divf
// CHECK-NEXT: arith.mulf
// CHECK:      func.func @allowed
func.func @allowed(%x: f32, %programs: i64) {
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %e = math.exp %x fastmath<afn> : f32
    %q = arith.divf %e, %x fastmath<arcp> : f32
    %whole = arith.fptosi %q : f32 to i32
  }) : (i64) -> ()
  return
}

// -----

// A reciprocal may be taken from a constant, but `1 - x / x` has to be 0. Nor may a quotient that
// is too large by an ulp put a root out of its domain.
// CHECK:      "tt.precise_divf"
// CHECK:      "tt.precise_divf"
// CHECK:      "tt.precise_sqrt"
// CHECK:      math.sqrt
// CHECK-NEXT: arith.divf
// CHECK:      func.func @differences
func.func @differences(%x: f32, %y: f32, %programs: i64) {
  %one = arith.constant 1.0 : f32
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %ratio = arith.divf %x, %y : f32
    %rest = arith.subf %one, %ratio : f32
    %first = arith.truncf %rest : f32 to f16

    %opposite = arith.divf %y, %x : f32
    %gap = arith.addf %opposite, %one : f32
    %root = math.sqrt %gap : f32
    %second = arith.truncf %root : f32 to f16

    %length = math.sqrt %x : f32
    %reciprocal = arith.divf %one, %length : f32
    %left = arith.subf %one, %reciprocal : f32
    %third = arith.truncf %left : f32 to f16
  }) : (i64) -> ()
  return
}
