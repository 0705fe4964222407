// RUN: tile-opt %s --tile-mask-padding --split-input-file --verify-diagnostics

func.func @whole_axis() {
  // expected-error @+1 {{tile-mask-padding needs static tiles}}
  %0 = "tile.iota"() : () -> tensor<?xi64, ["n"]>
  return
}

// -----

func.func private @helper()

func.func @call() {
  // expected-error @+1 {{tile-mask-padding cannot see through a call}}
  func.call @helper() : () -> ()
  return
}

// -----

func.func @lowered(%x: !tile.pointer<f32>, %at: i64) {
  // expected-error @+1 {{tile-mask-padding needs views}}
  %0 = "tile.load"(%x, %at) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.pointer<f32>, i64) -> f32
  return
}

// -----

func.func @uneven_constant() {
  // expected-error @+1 {{a constant tile must have the same value in every element}}
  %0 = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  return
}

// -----

func.func @while_that_swaps(%go: i1, %a: i64, %b: i64) {
  // expected-error @+1 {{an scf.while has to forward its variables as they are}}
  %0:2 = scf.while (%x = %a, %y = %b) : (i64, i64) -> (i64, i64) {
    scf.condition(%go) %y, %x : i64, i64
  } do {
  ^bb0(%x: i64, %y: i64):
    scf.yield %x, %y : i64, i64
  }
  return
}
