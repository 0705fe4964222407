// RUN: tile-opt %s --convert-tile-to-triton | FileCheck %s

!a = !tile.view<f16, [["m", "k"]]>
!b = !tile.view<f16, [["k", "n"]]>
!c = !tile.view<f16, [["m", "n"]]>
!rows = !tile.descriptor<tensor<128x64xf16>>
!columns = !tile.descriptor<tensor<64x128xf16>>
!result = !tile.descriptor<tensor<128x128xf16>>

// CHECK:      "tt.func"
// CHECK-NEXT: !tt.tensordesc<tensor<128x64xf16>>
// CHECK:      scf.for
// CHECK:        scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}})
// CHECK-NEXT:     %[[A:.*]] = "tt.descriptor_load"
// CHECK-NEXT:     %[[B:.*]] = "tt.descriptor_load"
// CHECK-NEXT:     "tt.dot"(%[[A]], %[[B]], %[[SUM]])
// CHECK:        "tt.descriptor_store"
// CHECK-NEXT: } {tt.flatten}
func.func @matmul(%a: !a, %b: !b, %c: !c, %bands: i32, %k: i32) attributes {tile.masked} {
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %128 = arith.constant 128 : i32
  %zero = arith.constant dense<0.0> : tensor<128x128xf32>
  %lhs = "tile.describe"(%a) {order = [0, 1]} : (!a) -> !rows
  %rhs = "tile.describe"(%b) {order = [0, 1]} : (!b) -> !columns
  %out = "tile.describe"(%c) {order = [0, 1]} : (!c) -> !result
  %programs = "tile.multiprocessors"() : () -> i64
  %step = arith.trunci %programs : i64 to i32
  "tile.grid"(%programs) ({
  ^bb0(%position: i64):
    %first = arith.trunci %position : i64 to i32
    scf.for %band = %first to %bands step %step : i32 {
      %row = arith.muli %band, %128 : i32
      %total = scf.for %at = %0 to %k step %64 iter_args(%sum = %zero) -> tensor<128x128xf32> : i32 {
        %x = "tile.bulk_load"(%lhs, %row, %at) : (!rows, i32, i32) -> tensor<128x64xf16>
        %y = "tile.bulk_load"(%rhs, %at, %0) : (!columns, i32, i32) -> tensor<64x128xf16>
        %next = "tile.dot"(%x, %y, %sum)
            : (tensor<128x64xf16>, tensor<64x128xf16>, tensor<128x128xf32>) -> tensor<128x128xf32>
        scf.yield %next : tensor<128x128xf32>
      }
      %rounded = arith.truncf %total : tensor<128x128xf32> to tensor<128x128xf16>
      "tile.bulk_store"(%out, %rounded, %row, %0) : (!result, tensor<128x128xf16>, i32, i32) -> ()
    } {tt.flatten}
  }) {warps = 4, stages = 3} : (i64) -> ()
  return
}
