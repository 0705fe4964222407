// RUN: tile-opt %s --tile-tiling --split-input-file --verify-diagnostics

func.func private @helper()

func.func @call() {
  // expected-error @+1 {{tile-tiling cannot see through a call}}
  func.call @helper() : () -> ()
  return
}

// -----

func.func @undeclared() {
  // expected-error @+1 {{no tile.axis declares the axis n}}
  %0 = "tile.iota"() : () -> tensor<?xi64, ["n"]>
  return
}

// -----

func.func @tile_on_the_host() {
  // expected-error @+1 {{a kernel with a grid has tiles and accesses only inside it}}
  %0 = "tile.iota"() : () -> tensor<4xi64>
  "tile.grid"() ({
    "tile.barrier"() : () -> ()
  }) : () -> ()
  return
}

// -----

// It has 2^18 + 1 elements, and then grows to a power of two.
func.func @huge() {
  // expected-error @+1 {{takes 524288 elements; the limit is 262144}}
  %0 = "tile.iota"() : () -> tensor<262145xi64>
  "tile.print"(%0) {text = "", unsigned = [], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<262145xi64>) -> ()
  return
}

// -----

func.func @regrouped(%n: i64) {
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.iota"() : () -> tensor<?xi64, ["n"]>
  // expected-error @+1 {{cannot regroup axis n, whose size only the launch knows}}
  %1 = "tile.reshape"(%0) : (tensor<?xi64, ["n"]>) -> tensor<2x2xi64>
  "tile.print"(%1) {text = "", unsigned = [], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<2x2xi64>) -> ()
  return
}

// -----

func.func @gather_on_a_long_axis() {
  %n = arith.constant 1000000 : i64
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.iota"() : () -> tensor<?xi64, ["n"]>
  // expected-error @+1 {{axis n has to fit one tile because tile.gather moves values along it}}
  %1 = "tile.gather"(%0, %0) {axis = 0} : (tensor<?xi64, ["n"]>, tensor<?xi64, ["n"]>) -> tensor<?xi64, ["n"]>
  "tile.print"(%1) {text = "", unsigned = [], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<?xi64, ["n"]>) -> ()
  return
}

// -----

// expected-error @+1 {{a graph is not a kernel}}
func.func @graph() attributes {tile.graph} {
  return
}

// -----

// expected-error @+1 {{malformed tile.config}}
func.func @flag() attributes {tile.config = {persistent = i32}} {
  return
}
