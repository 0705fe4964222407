// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @other_op() {
  // expected-error @+1 {{holds only partitions}}
  "pipe.specialize"() ({
    "pipe.drain"() : () -> ()
  }) : () -> ()
  return
}

// -----

func.func @no_partitions() {
  // expected-error @+1 {{needs one block, with no arguments and some ops}}
  "pipe.specialize"() ({
  ^bb0:
  }) : () -> ()
  return
}

// -----

func.func @partition_alone() {
  // expected-error @+1 {{must stand in a pipe.specialize}}
  "pipe.partition"() ({
    "pipe.drain"() : () -> ()
  }) {warps = 4, registers = 240} : () -> ()
  return
}

// -----

func.func @two_warps() {
  "pipe.specialize"() ({
    // expected-error @+1 {{needs one warp, or a group of four}}
    "pipe.partition"() ({
      "pipe.drain"() : () -> ()
    }) {warps = 2, registers = 240} : () -> ()
  }) : () -> ()
  return
}

// -----

func.func @odd_registers() {
  "pipe.specialize"() ({
    // expected-error @+1 {{needs from 24 to 256 registers, in steps of 8}}
    "pipe.partition"() ({
      "pipe.drain"() : () -> ()
    }) {warps = 4, registers = 100} : () -> ()
  }) : () -> ()
  return
}

// -----

func.func @no_arrivals() {
  // expected-error @+1 {{needs positive counts}}
  %0 = "pipe.init"() {count = 0} : () -> !pipe.barriers<2>
  return
}

// -----

func.func @wait_for_a_ring(%ring: !pipe.ring<tensor<64x32xf16>, 2>, %i: i32) {
  // expected-error @+1 {{expects a !pipe.barriers, not !pipe.ring}}
  "pipe.wait"(%ring, %i, %i) : (!pipe.ring<tensor<64x32xf16>, 2>, i32, i32) -> ()
  return
}

// -----

func.func @no_slots() {
  // expected-error @+1 {{needs a slot}}
  %0 = "pipe.alloc"() : () -> !pipe.ring<tensor<64x64xf16>, 0>
  return
}

// -----

func.func @ring_of_cubes() {
  // expected-error @+1 {{needs a matrix or a vector, not tensor<2x64x64xf16>}}
  %0 = "pipe.alloc"() : () -> !pipe.ring<tensor<2x64x64xf16>, 2>
  return
}

// -----

func.func @transposed_in_name_only(%ring: !pipe.ring<tensor<64x32xf16>, 2>, %i: i32) {
  // expected-error @+1 {{gives a buffer of tensor<32x64xf16>}}
  %0 = "pipe.slot"(%ring, %i)
      : (!pipe.ring<tensor<64x32xf16>, 2>, i32) -> !pipe.buffer<tensor<64x32xf16>, 1>
  return
}

// -----

func.func @read_another_type(%buffer: !pipe.buffer<tensor<64x64xf16>, 0>) {
  // expected-error @+1 {{gives its buffer's tile}}
  %0 = "pipe.read"(%buffer) : (!pipe.buffer<tensor<64x64xf16>, 0>) -> tensor<64x64xf32>
  return
}

// -----

func.func @write_another_type(%buffer: !pipe.buffer<tensor<64x64xf16>, 0>, %tile: tensor<64x64xf32>) {
  // expected-error @+1 {{takes its buffer's tile}}
  "pipe.write"(%buffer, %tile) : (!pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf32>) -> ()
  return
}

// -----

func.func @load_another_box(%box: !tile.descriptor<tensor<64x64xf16>>, %buffer: !pipe.buffer<tensor<64x32xf16>, 0>, %full: !pipe.barriers<2>, %i: i32) {
  // expected-error @+1 {{moves the descriptor's box, tensor<64x64xf16>}}
  "pipe.load"(%box, %buffer, %full, %i, %i, %i)
      : (!tile.descriptor<tensor<64x64xf16>>, !pipe.buffer<tensor<64x32xf16>, 0>, !pipe.barriers<2>, i32, i32, i32) -> ()
  return
}

// -----

func.func @store_transposed(%box: !tile.descriptor<tensor<64x64xf16>>, %buffer: !pipe.buffer<tensor<64x64xf16>, 1>, %i: i32) {
  // expected-error @+1 {{moves the descriptor's box}}
  "pipe.store"(%box, %buffer, %i, %i)
      : (!tile.descriptor<tensor<64x64xf16>>, !pipe.buffer<tensor<64x64xf16>, 1>, i32, i32) -> ()
  return
}

// -----

func.func @one_coordinate(%box: !tile.descriptor<tensor<64x64xf16>>, %buffer: !pipe.buffer<tensor<64x64xf16>, 0>, %i: i32) {
  // expected-error @+1 {{needs one coordinate for each axis}}
  "pipe.store"(%box, %buffer, %i)
      : (!tile.descriptor<tensor<64x64xf16>>, !pipe.buffer<tensor<64x64xf16>, 0>, i32) -> ()
  return
}

// -----

func.func @no_descriptor(%buffer: !pipe.buffer<tensor<64x64xf16>, 0>, %i: i32) {
  // expected-error @+1 {{expects a descriptor}}
  "pipe.store"(%i, %buffer, %i, %i) : (i32, !pipe.buffer<tensor<64x64xf16>, 0>, i32, i32) -> ()
  return
}

// -----

func.func @pack_another_type(%tile: tensor<64x64xf32>) {
  // expected-error @+1 {{keeps the tile's type}}
  %0 = "pipe.pack"(%tile) : (tensor<64x64xf32>) -> !pipe.fragment<tensor<64x64xf16>, 64>
  return
}

// -----

func.func @right_operand_in_registers(%a: !pipe.buffer<tensor<64x64xf16>, 0>, %b: tensor<64x64xf16>, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{expects a !pipe.buffer, not tensor<64x64xf16>}}
  %0 = "pipe.dot"(%a, %b, %c)
      : (!pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf16>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

// -----

func.func @depths_differ(%a: !pipe.buffer<tensor<64x32xf16>, 0>, %b: !pipe.buffer<tensor<64x64xf16>, 0>, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{cannot multiply tensor<64x32xf16> by tensor<64x64xf16>}}
  %0 = "pipe.dot"(%a, %b, %c)
      : (!pipe.buffer<tensor<64x32xf16>, 0>, !pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

// -----

func.func @narrow_result(%a: !pipe.buffer<tensor<64x64xf16>, 0>, %c: tensor<64x64xf16>) {
  // expected-error @+1 {{has the wrong result}}
  %0 = "pipe.dot"(%a, %a, %c)
      : (!pipe.buffer<tensor<64x64xf16>, 0>, !pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf16>) -> tensor<64x64xf16>
  return
}

// -----

func.func @narrow_accumulator(%a: !pipe.buffer<tensor<64x64xf16>, 0>, %c: tensor<64x64xf16>) {
  // expected-error @+1 {{needs an accumulator of its result's type}}
  %0 = "pipe.dot"(%a, %a, %c)
      : (!pipe.buffer<tensor<64x64xf16>, 0>, !pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf16>) -> tensor<64x64xf32>
  return
}

// -----

func.func @fragment_of_another_dot(%a: !pipe.fragment<tensor<64x64xf16>, 32>, %b: !pipe.buffer<tensor<64x64xf16>, 0>, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{needs a fragment for 64 columns}}
  %0 = "pipe.dot"(%a, %b, %c)
      : (!pipe.fragment<tensor<64x64xf16>, 32>, !pipe.buffer<tensor<64x64xf16>, 0>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

// -----

func.func @negative_pending(%c: tensor<64x64xf32>) {
  // expected-error @+1 {{cannot leave a negative number pending}}
  %0 = "pipe.await"(%c) {pending = -1,
      operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>,
      resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

// -----

func.func @await_another_type(%c: tensor<64x64xf32>) {
  // expected-error @+1 {{needs operands, and gives their types}}
  %0 = "pipe.await"(%c) {pending = 0,
      operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>,
      resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>}
      : (tensor<64x64xf32>) -> tensor<64x64xf16>
  return
}
