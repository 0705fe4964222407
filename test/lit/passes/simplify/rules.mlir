// Each rule, beside the nearest case in which it must not apply.

// RUN: tile-opt %s --tile-simplify | FileCheck %s

!sixteens = !tile.view<f32, [["n"]]>
#sixteens = {sizes = [unit], size_multiples = [16], strides = [1]}

// CHECK-LABEL: func.func @single_value
// CHECK-DAG:     %[[ONE:.*]] = arith.constant 1 : i64
// CHECK-DAG:     %[[ZERO:.*]] = arith.constant 0 : i64
// CHECK-DAG:     %[[ODD:.*]] = arith.remsi
// CHECK:         return %[[ONE]], %[[ZERO]], %[[ODD]]
func.func @single_value(%x: !sixteens {tile.facts = #sixteens}) -> (i64, i64, i64) attributes {tile.masked} {
  %c8 = arith.constant 8 : i64
  %c32 = arith.constant 32 : i64
  %stride = "tile.stride"(%x) {axis = 0} : (!sixteens) -> i64
  %n = "tile.size"(%x) {axis = 0} : (!sixteens) -> i64
  %by8 = arith.remsi %n, %c8 : i64
  %by32 = arith.remsi %n, %c32 : i64
  return %stride, %by8, %by32 : i64, i64, i64
}

// CHECK-LABEL: func.func @decided_comparison
// CHECK-DAG:     %[[ALL:.*]] = arith.constant dense<true>
// CHECK-DAG:     %[[NONE:.*]] = arith.constant dense<false>
// CHECK-DAG:     %[[SOME:.*]] = arith.cmpi slt
// CHECK:         return %[[ALL]], %[[NONE]], %[[SOME]]
func.func @decided_comparison() -> (tensor<8xi1>, tensor<8xi1>, tensor<8xi1>) attributes {tile.masked} {
  %elements = "tile.iota"() : () -> tensor<8xi64>
  %c7 = arith.constant dense<7> : tensor<8xi64>
  %all = arith.cmpi sle, %elements, %c7 : tensor<8xi64>
  %none = arith.cmpi ugt, %elements, %c7 : tensor<8xi64>
  %some = arith.cmpi slt, %elements, %c7 : tensor<8xi64>
  return %all, %none, %some : tensor<8xi1>, tensor<8xi1>, tensor<8xi1>
}

// A negative number is small when signed, and large when unsigned.
// CHECK-LABEL: func.func @comparison_and_sign
// CHECK-DAG:     %[[SIGNED:.*]] = arith.constant true
// CHECK-DAG:     %[[UNSIGNED:.*]] = arith.cmpi ult
// CHECK:         return %[[SIGNED]], %[[UNSIGNED]]
func.func @comparison_and_sign(%byte: i8) -> (i1, i1) attributes {tile.masked} {
  %c200 = arith.constant 200 : i64
  %wide = arith.extsi %byte : i8 to i64
  %signed = arith.cmpi slt, %wide, %c200 : i64
  %unsigned = arith.cmpi ult, %wide, %c200 : i64
  return %signed, %unsigned : i1, i1
}

// CHECK-LABEL: func.func @comparison_and_divisibility
// CHECK-DAG:     %[[NEVER:.*]] = arith.constant false
// CHECK-DAG:     %[[MAYBE:.*]] = arith.cmpi eq
// CHECK:         return %[[NEVER]], %[[MAYBE]]
func.func @comparison_and_divisibility(%x: !sixteens {tile.facts = #sixteens}) -> (i1, i1) attributes {tile.masked} {
  %c40 = arith.constant 40 : i64
  %c48 = arith.constant 48 : i64
  %n = "tile.size"(%x) {axis = 0} : (!sixteens) -> i64
  %never = arith.cmpi eq, %n, %c40 : i64
  %maybe = arith.cmpi eq, %n, %c48 : i64
  return %never, %maybe : i1, i1
}

// CHECK-LABEL: func.func @decided_extreme
// CHECK-DAG:     %[[C16:.*]] = arith.constant 16
// CHECK-DAG:     %[[N:.*]] = "tile.size"
// CHECK-DAG:     %[[OPEN:.*]] = arith.minsi
// CHECK:         return %[[N]], %[[OPEN]]
func.func @decided_extreme(%x: !sixteens {tile.facts = #sixteens}, %any: i64) -> (i64, i64) attributes {tile.masked} {
  %c16 = arith.constant 16 : i64
  %n = "tile.size"(%x) {axis = 0} : (!sixteens) -> i64
  %decided = arith.maxsi %c16, %n : i64
  %open = arith.minsi %c16, %any : i64
  return %decided, %open : i64, i64
}

// CHECK-LABEL: func.func @constant_mask
// CHECK-DAG:     %[[TRUE:.*]] = arith.constant true
// CHECK-DAG:     %[[FALSE:.*]] = arith.constant false
// CHECK:         return %arg0, %[[FALSE]], %[[TRUE]], %arg0
func.func @constant_mask(%mask: i1) -> (i1, i1, i1, i1) attributes {tile.masked} {
  %true = arith.constant true
  %false = arith.constant false
  %0 = arith.andi %mask, %true : i1
  %1 = arith.andi %false, %mask : i1
  %2 = arith.ori %mask, %true : i1
  %3 = arith.ori %false, %mask : i1
  return %0, %1, %2, %3 : i1, i1, i1, i1
}

// CHECK-LABEL: func.func @constant_choice
// CHECK-NEXT:    return %arg1
func.func @constant_choice(%a: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> attributes {tile.masked} {
  %false = arith.constant false
  %mask = "tile.broadcast"(%false) {axes = []} : (i1) -> tensor<8xi1>
  %0 = arith.select %mask, %a, %b : tensor<8xi1>, tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func.func @natural_quotient
// CHECK:         %[[NATURAL:.*]] = arith.divsi
// CHECK-NEXT:    %[[FLOOR:.*]] = arith.floordivsi %arg1
// CHECK-NEXT:    %[[BY_ANY:.*]] = arith.floordivsi %{{.*}}, %arg1
// CHECK-NEXT:    return %[[NATURAL]], %[[FLOOR]], %[[BY_ANY]]
func.func @natural_quotient(%x: !sixteens, %any: i64) -> (i64, i64, i64) attributes {tile.masked} {
  %c3 = arith.constant 3 : i64
  %n = "tile.size"(%x) {axis = 0} : (!sixteens) -> i64
  %0 = arith.floordivsi %n, %c3 : i64
  %1 = arith.floordivsi %any, %c3 : i64
  %2 = arith.floordivsi %n, %any : i64
  return %0, %1, %2 : i64, i64, i64
}

// CHECK-LABEL: func.func @exact_quotient
// CHECK:         %[[SMALL:.*]] = arith.extsi
// CHECK:         %[[WRAPS:.*]] = arith.floordivsi
// CHECK-NEXT:    return %[[SMALL]], %[[WRAPS]]
func.func @exact_quotient(%narrow: i32, %any: i64) -> (i64, i64) attributes {tile.masked} {
  %c6 = arith.constant 6 : i64
  %small = arith.extsi %narrow : i32 to i64
  %0 = arith.muli %c6, %small : i64
  %1 = arith.floordivsi %0, %c6 : i64
  %2 = arith.muli %any, %c6 : i64
  %3 = arith.floordivsi %2, %c6 : i64
  return %1, %3 : i64, i64
}

// Python's % of a negative number is not remsi.
// CHECK-LABEL: func.func @remainder
// CHECK:         %[[NATURAL:.*]] = arith.remsi
// CHECK-NEXT:    arith.floordivsi %arg1
// CHECK:         %[[FLOORED:.*]] = arith.subi
// CHECK-NEXT:    return %[[NATURAL]], %[[FLOORED]]
func.func @remainder(%x: !sixteens, %any: i64) -> (i64, i64) attributes {tile.masked} {
  %c3 = arith.constant 3 : i64
  %n = "tile.size"(%x) {axis = 0} : (!sixteens) -> i64
  %0 = arith.floordivsi %n, %c3 : i64
  %1 = arith.muli %0, %c3 : i64
  %2 = arith.subi %n, %1 : i64
  %3 = arith.floordivsi %any, %c3 : i64
  %4 = arith.muli %3, %c3 : i64
  %5 = arith.subi %any, %4 : i64
  return %2, %5 : i64, i64
}

// CHECK-LABEL: func.func @small_remainder
// CHECK:         %[[ELEMENTS:.*]] = "tile.iota"
// CHECK:         %[[BY7:.*]] = arith.remsi
// CHECK-NEXT:    return %[[ELEMENTS]], %[[BY7]]
func.func @small_remainder() -> (tensor<8xi64>, tensor<8xi64>) attributes {tile.masked} {
  %elements = "tile.iota"() : () -> tensor<8xi64>
  %c8 = arith.constant dense<8> : tensor<8xi64>
  %c7 = arith.constant dense<7> : tensor<8xi64>
  %0 = arith.remsi %elements, %c8 : tensor<8xi64>
  %1 = arith.remsi %elements, %c7 : tensor<8xi64>
  return %0, %1 : tensor<8xi64>, tensor<8xi64>
}

// CHECK-LABEL: func.func @moved_constant
// CHECK-NEXT:    %[[ZEROS:.*]] = arith.constant dense<-0.000000e+00> : tensor<2x4xf32>
// CHECK-NEXT:    return %[[ZEROS]]
func.func @moved_constant() -> tensor<2x4xf32> attributes {tile.masked} {
  %zero = arith.constant -0.0 : f32
  %0 = "tile.broadcast"(%zero) {axes = []} : (f32) -> tensor<8xf32>
  %1 = "tile.reshape"(%0) : (tensor<8xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @no_move
// CHECK-NEXT:    %[[TURNED:.*]] = "tile.transpose"(%arg0) {order = [1, 0]}
// CHECK-NEXT:    return %arg0, %arg0, %[[TURNED]]
!square = tensor<4x4xf32>
func.func @no_move(%x: !square) -> (!square, !square, !square) attributes {tile.masked} {
  %0 = "tile.reshape"(%x) : (!square) -> !square
  %1 = "tile.transpose"(%x) {order = [0, 1]} : (!square) -> !square
  %2 = "tile.transpose"(%x) {order = [1, 0]} : (!square) -> !square
  return %0, %1, %2 : !square, !square, !square
}

// CHECK-LABEL: func.func @two_moves
// CHECK-NEXT:    %[[TURNED:.*]] = "tile.transpose"(%arg0) {order = [1, 2, 0]}
// CHECK-NEXT:    %[[SPREAD:.*]] = "tile.broadcast"(%arg1) {axes = [2]}
// CHECK-NEXT:    return %[[TURNED]], %[[SPREAD]]
func.func @two_moves(%x: tensor<2x4x8xf32>, %row: tensor<8xf32>) -> (tensor<4x8x2xf32>, tensor<2x4x8xf32>) attributes {tile.masked} {
  %0 = "tile.transpose"(%x) {order = [1, 0, 2]} : (tensor<2x4x8xf32>) -> tensor<4x2x8xf32>
  %1 = "tile.transpose"(%0) {order = [0, 2, 1]} : (tensor<4x2x8xf32>) -> tensor<4x8x2xf32>
  %2 = "tile.broadcast"(%row) {axes = [1]} : (tensor<8xf32>) -> tensor<2x8xf32>
  %3 = "tile.broadcast"(%2) {axes = [0, 2]} : (tensor<2x8xf32>) -> tensor<2x4x8xf32>
  return %1, %3 : tensor<4x8x2xf32>, tensor<2x4x8xf32>
}

// CHECK-LABEL: func.func @before_broadcast
// CHECK:         %[[ONCE:.*]] = math.exp %arg0 : tensor<4xf32>
// CHECK-NEXT:    %[[ROWS:.*]] = "tile.broadcast"(%[[ONCE]]) {axes = [0]}
// CHECK:         %[[OUTER:.*]] = arith.mulf {{.*}} : tensor<4x4xf32>
// CHECK-NEXT:    return %[[ROWS]], %[[OUTER]]
func.func @before_broadcast(%x: tensor<4xf32>) -> (!square, !square) attributes {tile.masked} {
  %rows = "tile.broadcast"(%x) {axes = [0]} : (tensor<4xf32>) -> !square
  %columns = "tile.broadcast"(%x) {axes = [1]} : (tensor<4xf32>) -> !square
  %0 = math.exp %rows : !square
  %1 = arith.mulf %rows, %columns : !square
  return %0, %1 : !square, !square
}

// CHECK-LABEL: func.func @needless_checks
// CHECK-NOT:     "tile.assert"
// CHECK:         "tile.load"(%arg0, %{{[0-9]+}}) {cache_modifier = ".cg"
// CHECK-NEXT:    "tile.assert"(%arg1)
func.func @needless_checks(%x: !tile.pointer<f32>, %unknown: i1) -> tensor<8xf32> attributes {tile.masked} {
  %elements = "tile.iota"() : () -> tensor<8xi64>
  %c8 = arith.constant dense<8> : tensor<8xi64>
  %inside = arith.cmpi slt, %elements, %c8 : tensor<8xi64>
  "tile.assert"(%inside) {message = "outside"} : (tensor<8xi1>) -> ()
  %0 = "tile.load"(%x, %elements, %inside) {cache_modifier = ".cg", operandSegmentSizes = array<i32: 1, 1, 1, 0>}
      : (!tile.pointer<f32>, tensor<8xi64>, tensor<8xi1>) -> tensor<8xf32>
  "tile.assert"(%unknown) {message = "unknown"} : (i1) -> ()
  return %0 : tensor<8xf32>
}

// Each of these differs from its algebra for a NaN, an infinity or -0.0.
// CHECK-LABEL: func.func @floats_stay
// CHECK:         arith.mulf
// CHECK-NEXT:    arith.addf
// CHECK-NEXT:    arith.subf
// CHECK-NEXT:    arith.divf
func.func @floats_stay(%x: f32) -> (f32, f32, f32, f32) attributes {tile.masked} {
  %zero = arith.constant 0.0 : f32
  %0 = arith.mulf %x, %zero : f32
  %1 = arith.addf %x, %zero : f32
  %2 = arith.subf %x, %x : f32
  %3 = arith.divf %x, %x : f32
  return %0, %1, %2, %3 : f32, f32, f32, f32
}

// CHECK-LABEL: func.func @counted
// CHECK-DAG:     %[[EIGHT:.*]] = arith.constant 8.0
// CHECK-DAG:     %[[NUMBERS:.*]] = "tile.reduce"
// CHECK:         return %[[EIGHT]], %[[NUMBERS]]
func.func @counted(%x: f32) -> (f32, f32) attributes {tile.masked} {
  %one = arith.constant dense<1.0> : tensor<8xf32>
  %zero = arith.constant dense<0.0> : tensor<8xf32>
  %tile = "tile.broadcast"(%x) {axes = []} : (f32) -> tensor<8xf32>
  %always = arith.cmpf ueq, %tile, %tile : tensor<8xf32>
  %unless_nan = arith.cmpf oeq, %tile, %tile : tensor<8xf32>
  %all = arith.select %always, %one, %zero : tensor<8xi1>, tensor<8xf32>
  %some = arith.select %unless_nan, %one, %zero : tensor<8xi1>, tensor<8xf32>
  %elements = "tile.reduce"(%all) {combiner = "addf", axis = 0} : (tensor<8xf32>) -> f32
  %numbers = "tile.reduce"(%some) {combiner = "addf", axis = 0} : (tensor<8xf32>) -> f32
  return %elements, %numbers : f32, f32
}
