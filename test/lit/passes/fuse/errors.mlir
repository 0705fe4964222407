// RUN: tile-opt %s --tile-fuse --split-input-file --verify-diagnostics

func.func @unknown() attributes {tile.graph} {
  // expected-error @+1 {{this needs tile.barrier, which cannot be fused}}
  "tile.barrier"() : () -> ()
  return
}

// -----

// expected-error @+1 {{tile.sizes needs an example value for 'n'}}
func.func @dynamic(%x: !tile.view<f32, [["n"]]>) attributes {tile.graph} {
  return
}

// -----

// expected-error @+1 {{takes arrays and scalars, not tiles}}
func.func @tile(%x: tensor<4xf32>) attributes {tile.graph} {
  return
}

// -----

func.func @escapes() -> tensor<4xi64> attributes {tile.graph} {
  // expected-error @+1 {{can pass on only arrays}}
  %0 = "tile.iota"() : () -> tensor<4xi64>
  return %0 : tensor<4xi64>
}

// -----

!array = !tile.view<f32, [[8]]>
func.func @in_place(%x: !array) attributes {tile.graph} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> tensor<8xf32>
  // expected-error @+1 {{stores only to its own buffers, before it loads them}}
  "tile.store"(%x, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, tensor<8xf32>) -> ()
  return
}
