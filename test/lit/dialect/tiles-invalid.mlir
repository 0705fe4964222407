// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @float_iota() {
  // expected-error @+1 {{gives i32 or i64}}
  %0 = "tile.iota"() : () -> tensor<4xf32>
  return
}

// -----

func.func @unnamed_axis() {
  // expected-error @+1 {{expects a scalar or a tile}}
  %0 = "tile.iota"() : () -> tensor<?xi64>
  return
}

// -----

func.func @needless_names() {
  // expected-error @+1 {{expects a scalar or a tile}}
  %0 = "tile.iota"() : () -> tensor<4xi64, [unit]>
  return
}

// -----

func.func @stretch(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot stretch 4 elements to 8}}
  %0 = "tile.broadcast"(%a) {axes = [1]} : (tensor<4xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @falling_axes(%a: tensor<4x8xf32>) {
  // expected-error @+1 {{needs one rising result axis for each source axis}}
  %0 = "tile.broadcast"(%a) {axes = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @fractional_order(%a: tensor<4x8xf32>) {
  // expected-error @+1 {{needs an order that names each axis once}}
  %0 = "tile.transpose"(%a) {order = [1.0, 0.0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @not_transposed(%a: tensor<4x8xf32>) {
  // expected-error @+1 {{gives the reordered shape}}
  %0 = "tile.transpose"(%a) {order = [1, 0]} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @lost_elements(%a: tensor<4x8xf32>) {
  // expected-error @+1 {{must keep the number of elements}}
  %0 = "tile.reshape"(%a) : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @other_rows(%a: tensor<4x8xf32>, %b: tensor<2x2xi32>) {
  // expected-error @+1 {{needs indices that match the source on the other axes}}
  %0 = "tile.gather"(%a, %b) {axis = 1} : (tensor<4x8xf32>, tensor<2x2xi32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @float_mask(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{expects a second operand of tensor<4xi1>}}
  %0 = "tile.mask"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @scalar_fill(%a: tensor<4xf32>, %b: f32) {
  // expected-error @+1 {{expects a second operand of tensor<4xf32>}}
  %0 = "tile.fill"(%a, %b) : (tensor<4xf32>, f32) -> tensor<4xf32>
  return
}

// -----

func.func @merge_casts(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{keeps the type}}
  %0 = "tile.merge"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi64>
  return
}

// -----

func.func @inner_sizes(%a: tensor<4x8xf32>, %b: tensor<4x8xf32>, %c: tensor<4x8xf32>) {
  // expected-error @+1 {{cannot multiply [4, 8] by [4, 8]}}
  %0 = "tile.dot"(%a, %b, %c)
      : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @narrow_accumulator(%a: tensor<4x4xf16>, %b: tensor<4x4xf16>, %c: tensor<4x4xf16>) {
  // expected-error @+1 {{gives [4, 4] of f32}}
  %0 = "tile.dot"(%a, %b, %c)
      : (tensor<4x4xf16>, tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @unknown_precision(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @+1 {{has precision 'fast'}}
  %0 = "tile.dot"(%a, %b, %c) {precision = "fast"}
      : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @unknown_combiner(%a: tensor<4xf32>) {
  // expected-error @+1 {{has combiner 'subf'}}
  %0 = "tile.reduce"(%a) {combiner = "subf", axis = 0} : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @integer_combiner(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot apply addi to f32}}
  %0 = "tile.reduce"(%a) {combiner = "addi", axis = 0} : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @no_such_axis(%a: tensor<4xf32>) {
  // expected-error @+1 {{has axis 1, which is out of range for rank 1}}
  %0 = "tile.reduce"(%a) {combiner = "addf", axis = 1} : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @axis_of_text(%a: tensor<4xf32>) {
  // expected-error @+1 {{expected base attribute 'builtin.integer'}}
  %0 = "tile.reduce"(%a) {combiner = "addf", axis = "x"} : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @reverse_of_text(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs true or false for `reverse`}}
  %0 = "tile.scan"(%a) {combiner = "addf", axis = 0, reverse = "no"}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @one_parameter(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a body that takes two of each}}
  %0 = "tile.reduce_with"(%a) ({
  ^bb0(%x: f32):
    "tile.yield"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
  }) {axis = 0, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @yields_nothing(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a body that yields one of each}}
  %0 = "tile.scan_with"(%a) ({
  ^bb0(%x: f32, %y: f32):
    "tile.yield"() {operandSegmentSizes = array<i32: 0, 0, 0, 0, 0, 0, 0, 0>} : () -> ()
  }) {axis = 0, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @unknown_function(%a: tensor<4xf32>) {
  // expected-error @+1 {{knows no function "system"}}
  %0 = "tile.libdevice"(%a) {function = "system"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @wrong_arity(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs 2 operands}}
  %0 = "tile.libdevice"(%a) {function = "hypot"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @odd_pack(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a `pack` that is a power of two}}
  %0 = "tile.inline_asm"(%a) {assembly = "", constraints = "", pack = 3,
      operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @no_such_operand(%a: tensor<4xi64>) {
  // expected-error @+1 {{needs positions of its operands in `unsigned`}}
  "tile.print"(%a) {text = "", unsigned = [1], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xi64>) -> ()
  return
}

// -----

func.func @unhashable(%a: tensor<4xi64>) {
  // expected-error @+1 {{has an attribute of the wrong kind}}
  "tile.print"(%a) {text = "", unsigned = [{}], operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xi64>) -> ()
  return
}

// -----

func.func @float_condition(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a condition of i1}}
  "tile.assert"(%a) {message = ""} : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @stray_yield(%a: f32) {
  // expected-error @+1 {{must end a combiner's body}}
  "tile.yield"(%a) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
}

// -----

func.func @custom_batch(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs 2 leading axes that all values share}}
  %y = "tile.custom"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    %square = arith.mulf %a, %a : tensor<4xf32>
    "tile.yield"(%square) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>) -> ()
  }, {}) {kind = "Square", batch = 2, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @custom_body(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs `body` to take tensor<4xf32>}}
  %y = "tile.custom"(%x) ({
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    "tile.yield"(%square) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
  }, {}) {kind = "Square", batch = 1, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}
