// RUN: tile-opt %s --split-input-file --verify-diagnostics --convert-tile-to-triton

func.func @two_axes(%n: i64) {
  // expected-error @below {{a launch has one axis, and this grid has 2}}
  "tile.grid"(%n, %n) ({
  ^bb0(%i: i64, %j: i64):
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @view(%x: !tile.view<f32, [[4]]>, %n: i64) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    // expected-error @below {{a GPU cannot take a view}}
    %t = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!tile.view<f32, [[4]]>) -> tensor<4xf32>
  }) : (i64) -> ()
  return
}

// -----

func.func @odd_size(%n: i64) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    // expected-error @below {{a GPU needs tile sizes that are powers of two, not [3]}}
    %t = "tile.iota"() : () -> tensor<3xi32>
  }) : (i64) -> ()
  return
}

// -----

func.func @out_of_bounds(%n: i64, %keep: i1) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    // expected-error @below {{tile.mask cannot run on a GPU}}
    %t = "tile.mask"(%i, %keep) : (i64, i1) -> i64
  }) : (i64) -> ()
  return
}

// -----

func.func @constraints(%n: i64, %x: i32) {
  "tile.grid"(%n) ({
  ^bb0(%i: i64):
    // expected-error @below {{this assembly has 1 input registers, but 2 input constraints}}
    %t = "tile.inline_asm"(%x) {assembly = "mov.b32 $0, $1;", constraints = "=r,r,r", pack = 1,
        operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>,
        resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (i32) -> i32
  }) : (i64) -> ()
  return
}
