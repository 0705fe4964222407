// A refusal points at the op that is in the way.
// RUN: tile-opt %s --split-input-file --verify-diagnostics --tile-specialize-warps

// expected-error @below {{no warp specialisation: the kernel has no dot}}
func.func @no_dot() attributes {tile.config = {warp_specialize = true}} {
  "tile.grid"() ({
  ^bb0:
  }) : () -> ()
  return
}

// -----

!half = tensor<64x64xf16>
!total = tensor<64x64xf32>

func.func @sum_of_rows(%a: !half, %out: !tile.view<f32, [[64]]>)
    attributes {tile.masked, tile.config = {warp_specialize = true}} {
  "tile.grid"() ({
    %zero = arith.constant dense<0.0> : !total
    %product = "tile.dot"(%a, %a, %zero) : (!half, !half, !total) -> !total
    // expected-error @below {{combines the rows of a dot's result}}
    %sums = "tile.reduce"(%product) {combiner = "addf", axis = 0} : (!total) -> tensor<64xf32>
    "tile.store"(%out, %sums) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
        : (!tile.view<f32, [[64]]>, tensor<64xf32>) -> ()
  }) {warps = 4, stages = 2} : () -> ()
  return
}
