// Each op of format version 1. Every later release must read this file as it is: do not edit it.

module {
  func.func @static(%arg0: !tile.view<f32, [[10, 6]]>) {
    %0 = "tile.tile"(%arg0) {dilation = [1, 1], floor_mode = false, shape = [4, -1], strides = [-1, -1]} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[3, 1], [4, 6]]>
    %1 = "tile.expand"(%0) {shape = [-1, 5]} : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 5], [4, 6]]>
    %2 = "tile.squeeze"(%0) {axes = [1]} : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3], [4, 6]]>
    %3 = "tile.unsqueeze"(%0) {axis = 0 : i64, level = 1 : i64} : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 1], [1, 4, 6]]>
    %4 = "tile.ravel"(%0) : (!tile.view<f32, [[3, 1], [4, 6]]>) -> !tile.view<f32, [[3, 1, 4, 6]]>
    %5 = "tile.permute"(%arg0) {order = [1, 0]} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[6, 10]]>
    %6 = "tile.flatten"(%arg0) {start = 0 : i64, stop = 2 : i64} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[60]]>
    %7 = "tile.pad"(%arg0) {after = [2, 0], before = [1, 1]} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[13, 7]]>
    %8 = "tile.slice"(%arg0) {axis = 0 : i64, start = 1 : i64, step = 3 : i64, stop} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[3, 6]]>
    %9 = "tile.index"(%arg0) {positions = [unit, 2]} : (!tile.view<f32, [[10, 6]]>) -> !tile.view<f32, [[10]]>
    return
  }
  func.func @dynamic(%arg0: !tile.view<ui8, [["n"]]>, %arg1: i64) {
    %0 = "tile.tile"(%arg0, %arg1) {dilation = [1], floor_mode = false, shape = ["?"], strides = [-1]} : (!tile.view<ui8, [["n"]]>, i64) -> !tile.view<ui8, [["?"], ["block"]]>
    %1 = "tile.index"(%0, %arg1) {positions = ["?"]} : (!tile.view<ui8, [["?"], ["block"]]>, i64) -> !tile.view<ui8, [["block"]]>
    return
  }
  func.func @row(%arg0: !tile.view<f32, [["total", 8]]>, %arg1: i64, %arg2: i64) {
    %0 = "tile.segment"(%arg0, %arg1, %arg2) {axis = 0 : i64, start = "?", stop = "?"} : (!tile.view<f32, [["total", 8]]>, i64, i64) -> !tile.view<f32, [["n", 8]]>
    return
  }
}

// -----

module {
  func.func @shapes(%arg0: tensor<4x8xf32>, %arg1: tensor<4x2xi32>, %arg2: tensor<4x8xi1>, %arg3: f32) {
    %0 = "tile.iota"() : () -> tensor<?xi64, ["n"]>
    %1 = "tile.broadcast"(%arg3) {axes = []} : (f32) -> tensor<4x8xf32>
    %2 = "tile.broadcast"(%arg0) {axes = [0, 2]} : (tensor<4x8xf32>) -> tensor<4x?x8xf32, [unit, "n", unit]>
    %3 = "tile.transpose"(%arg0) {order = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %4 = "tile.reshape"(%arg0) : (tensor<4x8xf32>) -> tensor<32xf32>
    %5 = "tile.gather"(%arg0, %arg1) {axis = 1 : i64} : (tensor<4x8xf32>, tensor<4x2xi32>) -> tensor<4x2xf32>
    %6 = "tile.mask"(%arg0, %arg2) : (tensor<4x8xf32>, tensor<4x8xi1>) -> tensor<4x8xf32>
    %7 = "tile.fill"(%6, %1) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
    %8 = "tile.merge"(%6, %arg0) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
    return
  }
  func.func @arithmetic(%arg0: tensor<4x4xf32>, %arg1: tensor<4x4xi32>) {
    %0 = "tile.dot"(%arg0, %arg0, %arg0) {precision = "tf32"} : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %1 = "tile.reduce"(%arg0) {axis = 1 : i64, combiner = "maximumf"} : (tensor<4x4xf32>) -> tensor<4xf32>
    %2 = "tile.scan"(%arg1) {axis = 0 : i64, combiner = "addi", reverse = true} : (tensor<4x4xi32>) -> tensor<4x4xi32>
    %3 = "tile.libdevice"(%arg0, %arg0) {function = "hypot"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %4 = "tile.inline_asm"(%arg1) {assembly = "brev.b32 $0, $1;", constraints = "=r,r", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, pack = 1 : i64, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4x4xi32>) -> tensor<4x4xi32>
    return
  }
  func.func @combiners(%arg0: tensor<8xf32>, %arg1: tensor<8xi32>) {
    %0:2 = "tile.reduce_with"(%arg0, %arg1) ({
    ^bb0(%arg2: f32, %arg3: i32, %arg4: f32, %arg5: i32):
      "tile.yield"(%arg2, %arg5) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (f32, i32) -> ()
    }) {axis = 0 : i64, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<8xf32>, tensor<8xi32>) -> (f32, i32)
    %1 = "tile.scan_with"(%arg0) ({
    ^bb0(%arg2: f32, %arg3: f32):
      %2 = arith.addf %arg2, %arg3 : f32
      "tile.yield"(%2) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
    }) {axis = 0 : i64, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<8xf32>) -> tensor<8xf32>
    return
  }
  func.func @debugging(%arg0: tensor<8xi32>, %arg1: i1) {
    "tile.print"(%arg0) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, text = "x = \22", unsigned = [0]} : (tensor<8xi32>) -> ()
    "tile.assert"(%arg1) {message = "not ok"} : (i1) -> ()
    return
  }
}

// -----

module {
  func.func @views(%arg0: !tile.view<f32, [[4]]>, %arg1: tensor<4xi64>, %arg2: tensor<4xi1>, %arg3: f32) {
    %0 = "tile.load"(%arg0) {cache_modifier = ".cg", operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!tile.view<f32, [[4]]>) -> tensor<4xf32>
    %1 = "tile.load"(%arg0, %arg1, %arg2, %arg3) {operandSegmentSizes = array<i32: 1, 1, 1, 1>} : (!tile.view<f32, [[4]]>, tensor<4xi64>, tensor<4xi1>, f32) -> tensor<4xf32>
    "tile.store"(%arg0, %0, %arg2) {eviction_policy = "evict_last", operandSegmentSizes = array<i32: 1, 1, 0, 1>} : (!tile.view<f32, [[4]]>, tensor<4xf32>, tensor<4xi1>) -> ()
    "tile.barrier"() : () -> ()
    %2 = "tile.atomic"(%arg0, %0, %arg1) {kind = "add", operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>, ordering = "relaxed", scope = "cta"} : (!tile.view<f32, [[4]]>, tensor<4xf32>, tensor<4xi64>) -> tensor<4xf32>
    return
  }
  func.func @lowered(%arg0: !tile.pointer<ui8>, %arg1: !tile.descriptor<tensor<16x16xf16>>, %arg2: i32) {
    %0 = "tile.load"(%arg0, %arg2) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.pointer<ui8>, i32) -> i8
    %1 = "tile.bulk_load"(%arg1, %arg2, %arg2) : (!tile.descriptor<tensor<16x16xf16>>, i32, i32) -> tensor<16x16xf16>
    "tile.bulk_store"(%arg1, %1, %arg2, %arg2) : (!tile.descriptor<tensor<16x16xf16>>, tensor<16x16xf16>, i32, i32) -> ()
    return
  }
}

// -----

module {
  func.func @before_lowering(%arg0: !tile.view<f16, [["m", "n"]]> {tile.name = "x"}) {
    %0 = "tile.size"(%arg0) {axis = 0 : i64} : (!tile.view<f16, [["m", "n"]]>) -> i64
    "tile.axis"(%0) {label = "m"} : (i64) -> ()
    %1 = "tile.block_size"() {high = 128 : i64, label = "block", low = 16 : i64} : () -> i64
    "tile.grid"(%0, %1) ({
    ^bb0(%arg1: i64, %arg2: i64):
    }) : (i64, i64) -> ()
    return
  }
  func.func @after_lowering(%arg0: !tile.view<f16, [["m", "n"]]>) {
    %0 = "tile.stride"(%arg0) {axis = 1 : i64} : (!tile.view<f16, [["m", "n"]]>) -> i64
    %1 = "tile.assume"(%0) {high = 1024 : i64, low = 0 : i64} : (i64) -> i64
    %2 = "tile.address"(%arg0) : (!tile.view<f16, [["m", "n"]]>) -> !tile.pointer<f16>
    %3 = "tile.describe"(%arg0) {order = [1, 0]} : (!tile.view<f16, [["m", "n"]]>) -> !tile.descriptor<tensor<64x32xf16>>
    %4 = "tile.multiprocessors"() : () -> i64
    %5 = "tile.bind"(%2) : (!tile.pointer<f16>) -> !tile.argument
    "tile.launch"(%4, %5) {kernel = "device", stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument) -> ()
    return
  }
  func.func @scratch(%arg0: i64, %arg1: i64) {
    %0 = "tile.alloc"(%arg0, %arg1) : (i64, i64) -> !tile.view<f16, [["m", "n"]]>
    %1 = "tile.address"(%0) : (!tile.view<f16, [["m", "n"]]>) -> !tile.pointer<f16>
    return
  }
  func.func @rows(%arg0: !tile.view<i32, [["?"]]>, %arg1: i64, %arg2: i64, %arg3: i64) {
    "tile.ragged"(%arg0, %arg1, %arg2, %arg3) {label = "n"} : (!tile.view<i32, [["?"]]>, i64, i64, i64) -> ()
    return
  }
}

// -----

module {
  func.func @graph(%arg0: tensor<2x4xf32>) attributes {tile.graph} {
    %0 = "tile.restride"(%arg0) {offset = 3 : i64, strides = [4, -2]} : (tensor<2x4xf32>) -> tensor<2x2xf32>
    %1 = "tile.buffer"() {strides = [1, 2]} : () -> !tile.view<f32, [[2, 4]]>
    %2 = "tile.window"(%1) {offset = 0 : i64, shape = [8], strides = [1]} : (!tile.view<f32, [[2, 4]]>) -> !tile.view<f32, [["n"]]>
    "tile.free"(%1) : (!tile.view<f32, [[2, 4]]>) -> ()
    return
  }
}

// -----

module {
  "tt.func"() ({
  ^bb0(%arg0: !tt.ptr<i8>, %arg1: !tt.ptr<f32>, %arg2: !tt.ptr<i32>, %arg3: !tt.ptr<bf16>):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %2 = "tt.make_range"() {end = 64 : i32, start = 0 : i32} : () -> tensor<64xi32>
    %3 = "tt.splat"(%arg0) : (!tt.ptr<i8>) -> tensor<64x!tt.ptr<i8>>
    %4 = "tt.addptr"(%3, %2) : (tensor<64x!tt.ptr<i8>>, tensor<64xi32>) -> tensor<64x!tt.ptr<i8>>
    %5 = "tt.load"(%4) {cache = 3 : i32, operandSegmentSizes = array<i32: 1, 0, 0>} : (tensor<64x!tt.ptr<i8>>) -> tensor<64xi8>
    %cst = arith.constant dense<0> : tensor<64xi8>
    %6 = arith.cmpi ne, %5, %cst : tensor<64xi8>
    %7 = "tt.splat"(%arg0) : (!tt.ptr<i8>) -> tensor<64x!tt.ptr<i8>>
    %8 = "tt.addptr"(%7, %2) : (tensor<64x!tt.ptr<i8>>, tensor<64xi32>) -> tensor<64x!tt.ptr<i8>>
    %9 = arith.extui %6 : tensor<64xi1> to tensor<64xi8>
    "tt.store"(%8, %9) {cache = 5 : i32, operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<64x!tt.ptr<i8>>, tensor<64xi8>) -> ()
    %10 = "tt.splat"(%arg1) : (!tt.ptr<f32>) -> tensor<64x!tt.ptr<f32>>
    %11 = "tt.addptr"(%10, %2) : (tensor<64x!tt.ptr<f32>>, tensor<64xi32>) -> tensor<64x!tt.ptr<f32>>
    %12 = "tt.load"(%11) {evict = 2 : i32, operandSegmentSizes = array<i32: 1, 0, 0>} : (tensor<64x!tt.ptr<f32>>) -> tensor<64xf32>
    %13 = "tt.addptr"(%arg1, %1) : (!tt.ptr<f32>, i64) -> !tt.ptr<f32>
    %14 = "tt.load"(%13) {isVolatile = true, operandSegmentSizes = array<i32: 1, 0, 0>} : (!tt.ptr<f32>) -> f32
    "tt.barrier"() : () -> ()
    %15 = "tt.splat"(%arg2) : (!tt.ptr<i32>) -> tensor<64x!tt.ptr<i32>>
    %16 = "tt.addptr"(%15, %2) : (tensor<64x!tt.ptr<i32>>, tensor<64xi32>) -> tensor<64x!tt.ptr<i32>>
    %17 = "tt.atomic_rmw"(%16, %2, %6) {atomic_rmw_op = 8 : i32, operandSegmentSizes = array<i32: 1, 1, 1>, scope = 2 : i32, sem = 1 : i32} : (tensor<64x!tt.ptr<i32>>, tensor<64xi32>, tensor<64xi1>) -> tensor<64xi32>
    %cst_0 = arith.constant dense<0> : tensor<64xi32>
    %18 = arith.select %6, %17, %cst_0 : tensor<64xi1>, tensor<64xi32>
    %19 = arith.truncf %12 : tensor<64xf32> to tensor<64xbf16>
    %20 = "tt.splat"(%arg3) : (!tt.ptr<bf16>) -> tensor<64x!tt.ptr<bf16>>
    %21 = "tt.addptr"(%20, %2) : (tensor<64x!tt.ptr<bf16>>, tensor<64xi32>) -> tensor<64x!tt.ptr<bf16>>
    %22 = "tt.atomic_rmw"(%21, %19) {atomic_rmw_op = 5 : i32, operandSegmentSizes = array<i32: 1, 1, 0>, scope = 1 : i32, sem = 4 : i32} : (tensor<64x!tt.ptr<bf16>>, tensor<64xbf16>) -> tensor<64xbf16>
    %23 = "tt.bitcast"(%arg1) : (!tt.ptr<f32>) -> !tt.ptr<i32>
    %24 = arith.cmpf une, %14, %14 : f32
    %25 = "tt.bitcast"(%14) : (f32) -> i32
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %26 = arith.select %24, %c2147483647_i32, %25 : i32
    %c0_i32 = arith.constant 0 : i32
    %27 = arith.cmpi slt, %26, %c0_i32 : i32
    %c0_i32_1 = arith.constant 0 : i32
    %28 = arith.cmpi sge, %26, %c0_i32_1 : i32
    %29 = "tt.addptr"(%23, %1) : (!tt.ptr<i32>, i64) -> !tt.ptr<i32>
    %30 = "tt.atomic_rmw"(%29, %26, %28) {atomic_rmw_op = 6 : i32, operandSegmentSizes = array<i32: 1, 1, 1>, scope = 1 : i32, sem = 4 : i32} : (!tt.ptr<i32>, i32, i1) -> i32
    %31 = "tt.addptr"(%23, %1) : (!tt.ptr<i32>, i64) -> !tt.ptr<i32>
    %32 = "tt.atomic_rmw"(%31, %26, %27) {atomic_rmw_op = 9 : i32, operandSegmentSizes = array<i32: 1, 1, 1>, scope = 1 : i32, sem = 4 : i32} : (!tt.ptr<i32>, i32, i1) -> i32
    %33 = arith.select %27, %32, %30 : i32
    %34 = "tt.bitcast"(%33) : (i32) -> f32
    %35 = arith.cmpf une, %34, %34 : f32
    %c2147483647_i32_2 = arith.constant 2147483647 : i32
    %36 = "tt.addptr"(%23, %1) : (!tt.ptr<i32>, i64) -> !tt.ptr<i32>
    %37 = "tt.atomic_rmw"(%36, %c2147483647_i32_2, %35) {atomic_rmw_op = 10 : i32, operandSegmentSizes = array<i32: 1, 1, 1>, scope = 1 : i32, sem = 4 : i32} : (!tt.ptr<i32>, i32, i1) -> i32
    %38 = "tt.bitcast"(%33) : (i32) -> f32
    %39 = "tt.bitcast"(%arg1) : (!tt.ptr<f32>) -> !tt.ptr<i32>
    %40 = "tt.bitcast"(%12) : (tensor<64xf32>) -> tensor<64xi32>
    %41 = "tt.bitcast"(%12) : (tensor<64xf32>) -> tensor<64xi32>
    %42 = arith.extui %6 : tensor<64xi1> to tensor<64xi32>
    %43 = "tt.reduce"(%42) ({
    ^bb0(%arg4: i32, %arg5: i32):
      %48 = arith.trunci %arg4 : i32 to i1
      %49 = arith.trunci %arg5 : i32 to i1
      %50 = arith.ori %48, %49 : i1
      %51 = arith.extui %50 : i1 to i32
      "tt.reduce_return"(%51) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (i32) -> ()
    }) {axis = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<64xi32>) -> i32
    %44 = arith.trunci %43 : i32 to i1
    %45 = scf.if %44 -> (tensor<64xi32>) {
      %cst_3 = arith.constant dense<0> : tensor<64xi32>
      %48 = arith.select %6, %2, %cst_3 : tensor<64xi1>, tensor<64xi32>
      %49 = arith.select %6, %41, %40 : tensor<64xi1>, tensor<64xi32>
      %50 = "tt.splat"(%39) : (!tt.ptr<i32>) -> tensor<64x!tt.ptr<i32>>
      %51 = "tt.addptr"(%50, %48) : (tensor<64x!tt.ptr<i32>>, tensor<64xi32>) -> tensor<64x!tt.ptr<i32>>
      %52 = "tt.atomic_cas"(%51, %40, %49) {scope = 1 : i32, sem = 4 : i32} : (tensor<64x!tt.ptr<i32>>, tensor<64xi32>, tensor<64xi32>) -> tensor<64xi32>
      scf.yield %52 : tensor<64xi32>
    } else {
      scf.yield %40 : tensor<64xi32>
    }
    %46 = "tt.bitcast"(%45) : (tensor<64xi32>) -> tensor<64xf32>
    %47 = arith.extui %6 : tensor<64xi1> to tensor<64xi32>
    "tt.print"(%18, %47) {hex = false, isSigned = array<i32: 0, 0>, operandSegmentSizes = array<i32: 2, 0, 0, 0, 0, 0, 0, 0>, prefix = "100%s \22tt.barrier\22()"} : (tensor<64xi32>, tensor<64xi32>) -> ()
    "tt.assert"(%6) {message = "all are set"} : (tensor<64xi1>) -> ()
    "tt.return"() : () -> ()
  }) {arg_attrs = [{}, {}, {}, {}], function_type = (!tt.ptr<i8>, !tt.ptr<f32>, !tt.ptr<i32>, !tt.ptr<bf16>) -> (), sym_name = "effects_grid0"} : () -> ()
  func.func @effects(%arg0: !tile.view<f32, [[64]]>, %arg1: !tile.view<i1, [[64]]>, %arg2: !tile.view<ui32, [[64]]>, %arg3: !tile.view<bf16, [[64]]>) attributes {tile.masked} {
    %c1_i64 = arith.constant 1 : i64
    %0 = "tile.address"(%arg0) : (!tile.view<f32, [[64]]>) -> !tile.pointer<f32>
    %1 = "tile.address"(%arg1) : (!tile.view<i1, [[64]]>) -> !tile.pointer<i1>
    %2 = "tile.address"(%arg2) : (!tile.view<ui32, [[64]]>) -> !tile.pointer<ui32>
    %3 = "tile.address"(%arg3) : (!tile.view<bf16, [[64]]>) -> !tile.pointer<bf16>
    %4 = "tile.bind"(%1) : (!tile.pointer<i1>) -> !tile.argument
    %5 = "tile.bind"(%0) : (!tile.pointer<f32>) -> !tile.argument
    %6 = "tile.bind"(%2) : (!tile.pointer<ui32>) -> !tile.argument
    %7 = "tile.bind"(%3) : (!tile.pointer<bf16>) -> !tile.argument
    "tile.launch"(%c1_i64, %4, %5, %6, %7) {kernel = "effects_grid0", operandSegmentSizes = array<i32: 1, 4>, stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument, !tile.argument, !tile.argument, !tile.argument) -> ()
    return
  }
}

// -----

module {
  "tt.func"() ({
  ^bb0(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: !tt.tensordesc<tensor<128x64xf16>>, %arg4: !tt.tensordesc<tensor<64x128xf16>>, %arg5: !tt.tensordesc<tensor<128x128xf16>>):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %c128_i32 = arith.constant 128 : i32
    %c0_i32 = arith.constant 0 : i32
    %c64_i32 = arith.constant 64 : i32
    %cst = arith.constant dense<0.000000e+00> : tensor<128x128xf32>
    %2 = arith.trunci %1 : i64 to i32
    scf.for %arg6 = %2 to %arg0 step %arg1  : i32 {
      %3 = arith.muli %arg6, %c128_i32 : i32
      %4 = scf.for %arg7 = %c0_i32 to %arg2 step %c64_i32 iter_args(%arg8 = %cst) -> (tensor<128x128xf32>)  : i32 {
        %6 = "tt.descriptor_load"(%arg3, %3, %arg7) {operandSegmentSizes = array<i32: 1, 2>} : (!tt.tensordesc<tensor<128x64xf16>>, i32, i32) -> tensor<128x64xf16>
        %7 = "tt.descriptor_load"(%arg4, %arg7, %c0_i32) {operandSegmentSizes = array<i32: 1, 2>} : (!tt.tensordesc<tensor<64x128xf16>>, i32, i32) -> tensor<64x128xf16>
        %8 = "tt.dot"(%6, %7, %arg8) {inputPrecision = 0 : i32, maxNumImpreciseAcc = 0 : i32} : (tensor<128x64xf16>, tensor<64x128xf16>, tensor<128x128xf32>) -> tensor<128x128xf32>
        scf.yield %8 : tensor<128x128xf32>
      }
      %5 = arith.truncf %4 : tensor<128x128xf32> to tensor<128x128xf16>
      "tt.descriptor_store"(%arg5, %5, %3, %c0_i32) {operandSegmentSizes = array<i32: 1, 1, 2>} : (!tt.tensordesc<tensor<128x128xf16>>, tensor<128x128xf16>, i32, i32) -> ()
    } {tt.flatten}
    "tt.return"() : () -> ()
  }) {arg_attrs = [{}, {}, {}, {}, {}, {}], function_type = (i32, i32, i32, !tt.tensordesc<tensor<128x64xf16>>, !tt.tensordesc<tensor<64x128xf16>>, !tt.tensordesc<tensor<128x128xf16>>) -> (), sym_name = "matmul_grid0"} : () -> ()
  func.func @matmul(%arg0: !tile.view<f16, [["m", "k"]]>, %arg1: !tile.view<f16, [["k", "n"]]>, %arg2: !tile.view<f16, [["m", "n"]]>, %arg3: i32, %arg4: i32) attributes {tile.masked} {
    %0 = "tile.describe"(%arg0) {order = [0, 1]} : (!tile.view<f16, [["m", "k"]]>) -> !tile.descriptor<tensor<128x64xf16>>
    %1 = "tile.describe"(%arg1) {order = [0, 1]} : (!tile.view<f16, [["k", "n"]]>) -> !tile.descriptor<tensor<64x128xf16>>
    %2 = "tile.describe"(%arg2) {order = [0, 1]} : (!tile.view<f16, [["m", "n"]]>) -> !tile.descriptor<tensor<128x128xf16>>
    %3 = "tile.multiprocessors"() : () -> i64
    %4 = arith.trunci %3 : i64 to i32
    %5 = "tile.bind"(%arg3) : (i32) -> !tile.argument
    %6 = "tile.bind"(%4) : (i32) -> !tile.argument
    %7 = "tile.bind"(%arg4) : (i32) -> !tile.argument
    %8 = "tile.bind"(%0) : (!tile.descriptor<tensor<128x64xf16>>) -> !tile.argument
    %9 = "tile.bind"(%1) : (!tile.descriptor<tensor<64x128xf16>>) -> !tile.argument
    %10 = "tile.bind"(%2) : (!tile.descriptor<tensor<128x128xf16>>) -> !tile.argument
    "tile.launch"(%3, %5, %6, %7, %8, %9, %10) {kernel = "matmul_grid0", operandSegmentSizes = array<i32: 1, 6>, stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument, !tile.argument, !tile.argument, !tile.argument, !tile.argument, !tile.argument) -> ()
    return
  }
}

// -----

module {
  "tt.func"() ({
  ^bb0(%arg0: f32):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %2 = "tt.extern_elementwise"(%arg0) {libname = "", libpath = "", operandSegmentSizes = array<i32: 1>, pure = true, symbol = "__nv_expf"} : (f32) -> f32
    %3 = "tt.precise_divf"(%arg0, %2) : (f32, f32) -> f32
    %4 = "tt.precise_sqrt"(%3) : (f32) -> f32
    %5 = arith.truncf %4 : f32 to f16
    %cst = arith.constant -2.14748365E+9 : f32
    %6 = arith.maxnumf %3, %cst : f32
    %7 = arith.fptosi %6 : f32 to i32
    %8 = arith.cmpf une, %3, %3 : f32
    %cst_0 = arith.constant 2.14748365E+9 : f32
    %9 = arith.cmpf oge, %3, %cst_0 : f32
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %10 = arith.select %9, %c2147483647_i32, %7 : i32
    %c0_i32 = arith.constant 0 : i32
    %11 = arith.select %8, %c0_i32, %10 : i32
    "tt.return"() : () -> ()
  }) {arg_attrs = [{}], function_type = (f32) -> (), sym_name = "accurate_grid0"} : () -> ()
  func.func @accurate(%arg0: f32, %arg1: i64) {
    %0 = "tile.bind"(%arg0) : (f32) -> !tile.argument
    "tile.launch"(%arg1, %0) {kernel = "accurate_grid0", operandSegmentSizes = array<i32: 1, 1>, stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument) -> ()
    return
  }
}
// -----
module {
  "tt.func"() ({
  ^bb0(%arg0: f32):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %cst = arith.constant 1.44269502 : f32
    %2 = arith.mulf %arg0, %cst : f32
    %3 = math.exp2 %2 : f32
    %4 = arith.divf %arg0, %3 : f32
    %5 = arith.truncf %4 : f32 to f16
    "tt.return"() : () -> ()
  }) {arg_attrs = [{}], function_type = (f32) -> (), sym_name = "rounded_grid0"} : () -> ()
  func.func @rounded(%arg0: f32, %arg1: i64) {
    %0 = "tile.bind"(%arg0) : (f32) -> !tile.argument
    "tile.launch"(%arg1, %0) {kernel = "rounded_grid0", operandSegmentSizes = array<i32: 1, 1>, stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument) -> ()
    return
  }
}
// -----
module {
  "tt.func"() ({
  ^bb0(%arg0: f32):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %2 = "tt.splat"(%arg0) : (f32) -> tensor<8xf32>
    %3 = "tt.reduce"(%2) ({
    ^bb0(%arg1: f32, %arg2: f32):
      %14 = arith.maximumf %arg1, %arg2 : f32
      "tt.reduce_return"(%14) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
    }) {axis = 0 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<8xf32>) -> f32
    %4 = arith.subf %arg0, %3 : f32
    %cst = arith.constant 1.44269502 : f32
    %5 = arith.mulf %4, %cst : f32
    %6 = math.exp2 %5 : f32
    %7 = arith.divf %6, %arg0 : f32
    %cst_0 = arith.constant -2.14748365E+9 : f32
    %8 = arith.maxnumf %7, %cst_0 : f32
    %9 = arith.fptosi %8 : f32 to i32
    %10 = arith.cmpf une, %7, %7 : f32
    %cst_1 = arith.constant 2.14748365E+9 : f32
    %11 = arith.cmpf oge, %7, %cst_1 : f32
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %12 = arith.select %11, %c2147483647_i32, %9 : i32
    %c0_i32 = arith.constant 0 : i32
    %13 = arith.select %10, %c0_i32, %12 : i32
    "tt.return"() : () -> ()
  }) {arg_attrs = [{}], function_type = (f32) -> (), sym_name = "softmax_grid0"} : () -> ()
  func.func @softmax(%arg0: f32, %arg1: i64) {
    %0 = "tile.bind"(%arg0) : (f32) -> !tile.argument
    "tile.launch"(%arg1, %0) {kernel = "softmax_grid0", operandSegmentSizes = array<i32: 1, 1>, stages = 3 : i64, warps = 4 : i64} : (i64, !tile.argument) -> ()
    return
  }
}

// -----

module {
  "tt.func"() ({
  ^bb0(%arg0: !tt.ptr<f32>, %arg1: !tt.ptr<i32>, %arg2: !tt.ptr<f32>, %arg3: !tt.ptr<f8E4M3FN>):
    %0 = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
    %1 = arith.extsi %0 : i32 to i64
    %cst = arith.constant dense<8> : tensor<4xi32>
    %cst_0 = arith.constant dense<7> : tensor<4x8xi32>
    %cst_1 = arith.constant dense<0> : tensor<1x8xi32>
    %cst_2 = arith.constant dense<0> : tensor<1x1xi32>
    %cst_3 = arith.constant dense<4> : tensor<8xi32>
    %2 = "tt.make_range"() {end = 4 : i32, start = 0 : i32} : () -> tensor<4xi32>
    %3 = arith.muli %2, %cst : tensor<4xi32>
    %4 = "tt.make_range"() {end = 8 : i32, start = 0 : i32} : () -> tensor<8xi32>
    %5 = "tt.expand_dims"(%3) {axis = 1 : i32} : (tensor<4xi32>) -> tensor<4x1xi32>
    %6 = "tt.broadcast"(%5) : (tensor<4x1xi32>) -> tensor<4x8xi32>
    %7 = "tt.expand_dims"(%4) {axis = 0 : i32} : (tensor<8xi32>) -> tensor<1x8xi32>
    %8 = "tt.broadcast"(%7) : (tensor<1x8xi32>) -> tensor<4x8xi32>
    %9 = arith.addi %6, %8 : tensor<4x8xi32>
    %10 = "tt.splat"(%arg0) : (!tt.ptr<f32>) -> tensor<4x8x!tt.ptr<f32>>
    %11 = "tt.addptr"(%10, %9) : (tensor<4x8x!tt.ptr<f32>>, tensor<4x8xi32>) -> tensor<4x8x!tt.ptr<f32>>
    %12 = "tt.load"(%11) {operandSegmentSizes = array<i32: 1, 0, 0>} : (tensor<4x8x!tt.ptr<f32>>) -> tensor<4x8xf32>
    %13 = "tt.scan"(%12) ({
    ^bb0(%arg4: f32, %arg5: f32):
      %39 = arith.addf %arg4, %arg5 : f32
      "tt.scan_return"(%39) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (f32) -> ()
    }) {axis = 1 : i32, operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, reverse = false} : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %14 = "tt.trans"(%13) {order = array<i32: 1, 0>} : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %15 = "tt.splat"(%arg1) : (!tt.ptr<i32>) -> tensor<4x8x!tt.ptr<i32>>
    %16 = "tt.addptr"(%15, %9) : (tensor<4x8x!tt.ptr<i32>>, tensor<4x8xi32>) -> tensor<4x8x!tt.ptr<i32>>
    %17 = "tt.load"(%16) {operandSegmentSizes = array<i32: 1, 0, 0>} : (tensor<4x8x!tt.ptr<i32>>) -> tensor<4x8xi32>
    %18 = arith.andi %17, %cst_0 : tensor<4x8xi32>
    %19 = "tt.gather"(%12, %18) {axis = 1 : i32} : (tensor<4x8xf32>, tensor<4x8xi32>) -> tensor<4x8xf32>
    %20 = "tt.reshape"(%19) : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %21 = arith.addf %14, %20 : tensor<8x4xf32>
    %22 = "tt.gather"(%12, %cst_1) {axis = 0 : i32, efficient_layout} : (tensor<4x8xf32>, tensor<1x8xi32>) -> tensor<1x8xf32>
    %23 = "tt.gather"(%22, %cst_2) {axis = 1 : i32, efficient_layout} : (tensor<1x8xf32>, tensor<1x1xi32>) -> tensor<1x1xf32>
    %24 = "tt.unsplat"(%23) : (tensor<1x1xf32>) -> f32
    %25 = "tt.splat"(%24) : (f32) -> tensor<8x4xf32>
    %26 = arith.addf %21, %25 : tensor<8x4xf32>
    %27 = arith.muli %4, %cst_3 : tensor<8xi32>
    %28 = "tt.expand_dims"(%27) {axis = 1 : i32} : (tensor<8xi32>) -> tensor<8x1xi32>
    %29 = "tt.broadcast"(%28) : (tensor<8x1xi32>) -> tensor<8x4xi32>
    %30 = "tt.expand_dims"(%2) {axis = 0 : i32} : (tensor<4xi32>) -> tensor<1x4xi32>
    %31 = "tt.broadcast"(%30) : (tensor<1x4xi32>) -> tensor<8x4xi32>
    %32 = arith.addi %29, %31 : tensor<8x4xi32>
    %33 = "tt.splat"(%arg2) : (!tt.ptr<f32>) -> tensor<8x4x!tt.ptr<f32>>
    %34 = "tt.addptr"(%33, %32) : (tensor<8x4x!tt.ptr<f32>>, tensor<8x4xi32>) -> tensor<8x4x!tt.ptr<f32>>
    "tt.store"(%34, %26) {operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<8x4x!tt.ptr<f32>>, tensor<8x4xf32>) -> ()
    %35 = "tt.elementwise_inline_asm"(%12) {asm_string = "mov.b32 $0, $1;", constraints = "=f,f", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>, packed_element = 1 : i32, pure = true, resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %36 = "tt.fp_to_fp"(%35) {rounding = 1 : i32} : (tensor<4x8xf32>) -> tensor<4x8xf8E4M3FN>
    %37 = "tt.splat"(%arg3) : (!tt.ptr<f8E4M3FN>) -> tensor<4x8x!tt.ptr<f8E4M3FN>>
    %38 = "tt.addptr"(%37, %9) : (tensor<4x8x!tt.ptr<f8E4M3FN>>, tensor<4x8xi32>) -> tensor<4x8x!tt.ptr<f8E4M3FN>>
    "tt.store"(%38, %36) {operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<4x8x!tt.ptr<f8E4M3FN>>, tensor<4x8xf8E4M3FN>) -> ()
    "tt.return"() : () -> ()
  }) {arg_attrs = [{tt.divisibility = 16 : i32}, {tt.divisibility = 16 : i32}, {tt.divisibility = 16 : i32}, {tt.divisibility = 16 : i32}], function_type = (!tt.ptr<f32>, !tt.ptr<i32>, !tt.ptr<f32>, !tt.ptr<f8E4M3FN>) -> (), sym_name = "shapes_grid0"} : () -> ()
  func.func @shapes(%arg0: !tile.view<f32, [[4, 8]]> {tile.facts = {alignment = 16 : i64, offset_bits = 32 : i64, size_multiples = [4, 4], sizes = [unit, unit], stride_multiples = [4, 1], strides = ["packed", 1]}, tile.name = "x"}, %arg1: !tile.view<f32, [[8, 4]]> {tile.facts = {alignment = 16 : i64, offset_bits = 32 : i64, size_multiples = [4, 4], sizes = [unit, unit], stride_multiples = [4, 1], strides = ["packed", 1]}, tile.name = "out"}, %arg2: !tile.view<f8E4M3FN, [[4, 8]]> {tile.facts = {alignment = 16 : i64, offset_bits = 32 : i64, size_multiples = [4, 4], sizes = [unit, unit], stride_multiples = [1, 1], strides = ["packed", 1]}, tile.name = "small"}, %arg3: !tile.view<i32, [[4, 8]]> {tile.facts = {alignment = 16 : i64, offset_bits = 32 : i64, size_multiples = [4, 4], sizes = [unit, unit], stride_multiples = [4, 1], strides = ["packed", 1]}, tile.name = "picks"}) attributes {tile.config = {persistent = false, repack = false, splits = 1 : i64, stages = 1 : i64, warps = 1 : i64}, tile.masked, tile.small_indices, tile.target = "sm_90"} {
    %c1_i64 = arith.constant 1 : i64
    %0 = "tile.address"(%arg0) : (!tile.view<f32, [[4, 8]]>) -> !tile.pointer<f32>
    %1 = "tile.address"(%arg3) : (!tile.view<i32, [[4, 8]]>) -> !tile.pointer<i32>
    %2 = "tile.address"(%arg1) : (!tile.view<f32, [[8, 4]]>) -> !tile.pointer<f32>
    %3 = "tile.address"(%arg2) : (!tile.view<f8E4M3FN, [[4, 8]]>) -> !tile.pointer<f8E4M3FN>
    %4 = "tile.bind"(%0) : (!tile.pointer<f32>) -> !tile.argument
    %5 = "tile.bind"(%1) : (!tile.pointer<i32>) -> !tile.argument
    %6 = "tile.bind"(%2) : (!tile.pointer<f32>) -> !tile.argument
    %7 = "tile.bind"(%3) : (!tile.pointer<f8E4M3FN>) -> !tile.argument
    "tile.launch"(%c1_i64, %4, %5, %6, %7) {kernel = "shapes_grid0", operandSegmentSizes = array<i32: 1, 4>, stages = 1 : i64, warps = 1 : i64} : (i64, !tile.argument, !tile.argument, !tile.argument, !tile.argument) -> ()
    return
  }
}
