// A loop leaves out the tiles in which a select on coordinates gives only the identity.

// RUN: tile-opt %s --tile-tiling='tiles=n:64 splits=1' | FileCheck %s

!vector = !tile.view<f32, [[1000]]>
!cell = !tile.view<f32, [[]]>
!whole = tensor<?xf32, ["n"]>
!coordinates = tensor<?xi64, ["n"]>
#store = array<i32: 1, 1, 0, 0>

// Elements 200 and up lie in tiles 3 to 15.
// CHECK-LABEL: func.func @zero_before_200
// CHECK:         scf.for %{{.*}} = %c3_i64{{[_0-9]*}} to %c16_i64
func.func @zero_before_200(%x: !vector, %out: !cell) {
  %n = arith.constant 1000 : i64
  %c200 = arith.constant 200 : i64
  %zero = arith.constant 0.0 : f32
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!vector) -> !whole
  %at = "tile.iota"() : () -> !coordinates
  %first = "tile.broadcast"(%c200) {axes = []} : (i64) -> !coordinates
  %keep = arith.cmpi sge, %at, %first : !coordinates
  %other = "tile.broadcast"(%zero) {axes = []} : (f32) -> !whole
  %1 = arith.select %keep, %0, %other : tensor<?xi1, ["n"]>, !whole
  %sum = "tile.reduce"(%1) {combiner = "addf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %sum) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}

// Zero is not the identity of a maximum.
// CHECK-LABEL: func.func @zero_counts
// CHECK:         scf.for %{{.*}} = %c0_i64{{[_0-9]*}} to %c16_i64
func.func @zero_counts(%x: !vector, %out: !cell) {
  %n = arith.constant 1000 : i64
  %c200 = arith.constant 200 : i64
  %zero = arith.constant 0.0 : f32
  "tile.axis"(%n) {label = "n"} : (i64) -> ()
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!vector) -> !whole
  %at = "tile.iota"() : () -> !coordinates
  %first = "tile.broadcast"(%c200) {axes = []} : (i64) -> !coordinates
  %keep = arith.cmpi sge, %at, %first : !coordinates
  %other = "tile.broadcast"(%zero) {axes = []} : (f32) -> !whole
  %1 = arith.select %keep, %0, %other : tensor<?xi1, ["n"]>, !whole
  %high = "tile.reduce"(%1) {combiner = "maximumf", axis = 0} : (!whole) -> f32
  "tile.store"(%out, %high) {operandSegmentSizes = #store} : (!cell, f32) -> ()
  return
}
