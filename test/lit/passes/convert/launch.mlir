// RUN: tile-opt %s --convert-tile-to-triton | FileCheck %s
// RUN: tile-opt %s --convert-tile-to-triton --emit=ptx | FileCheck %s --check-prefix=PTX

!array = !tile.view<f32, [["n"]]>
!pointer = !tile.pointer<f32>

// What the host knows of each parameter goes with it. Constants and tiles are not passed.
// CHECK:      "tt.func"
// CHECK-NEXT: ^bb0(%[[N:.*]]: i32, %[[X:.*]]: !tt.ptr<f32>, %[[SCALE:.*]]: f32):
// CHECK-NEXT:   "tt.get_program_id"() {axis = 0 : i32}
// CHECK:        "tt.make_range"() {end = 1024 : i32, start = 0 : i32}
// CHECK:        %[[MASK:.*]] = arith.cmpi slt
// CHECK-NEXT:   %[[ZERO:.*]] = arith.constant dense<0.0{{.*}}> : tensor<1024xf32>
// CHECK-NEXT:   %[[BASE:.*]] = "tt.splat"(%[[X]])
// CHECK-NEXT:   %[[AT:.*]] = "tt.addptr"(%[[BASE]],
// CHECK-NEXT:   "tt.load"(%[[AT]], %[[MASK]], %[[ZERO]])
// CHECK:        "tt.store"(%{{.*}}, %{{.*}}, %[[MASK]])
// CHECK-NEXT:   "tt.return"
// CHECK-NEXT: arg_attrs = [{tt.divisibility = 16 : i32}, {tt.divisibility = 16 : i32}, {}]
// CHECK-SAME: sym_name = "scale_it_grid0"

// CHECK:      func.func @"scale it"
// CHECK-NOT:  tile.iota
// CHECK-COUNT-3: "tile.bind"
// CHECK-NEXT: "tile.launch"({{.*}}) {kernel = "scale_it_grid0", {{.*}}stages = 1 : i64, warps = 8 : i64}
// CHECK-NEXT: return

// PTX: .entry scale_it_grid0
// PTX: .reqntid 256
// PTX: ld.global.v4.b32
// PTX: st.global.v4.b32
// PTX: .file {{.*}}launch.mlir
func.func @"scale it"(%x: !array {tile.facts = {alignment = 16, size_multiples = [16]}}, %scale: f32)
    attributes {tile.masked, tile.small_indices} {
  %width = arith.constant 1024 : i64
  %size = "tile.size"(%x) {axis = 0} : (!array) -> i64
  %n = arith.trunci %size : i64 to i32
  %programs = arith.ceildivsi %size, %width : i64
  %elements = "tile.iota"() : () -> tensor<1024xi32>
  "tile.grid"(%programs) ({
  ^bb0(%i: i64):
    %wide = arith.muli %i, %width : i64
    %first = arith.trunci %wide : i64 to i32
    %start = "tile.broadcast"(%first) {axes = []} : (i32) -> tensor<1024xi32>
    %at = arith.addi %start, %elements : tensor<1024xi32>
    %end = "tile.broadcast"(%n) {axes = []} : (i32) -> tensor<1024xi32>
    %inside = arith.cmpi slt, %at, %end : tensor<1024xi32>
    %p = "tile.address"(%x) : (!array) -> !pointer
    %old = "tile.load"(%p, %at, %inside) {operandSegmentSizes = array<i32: 1, 1, 1, 0>}
        : (!pointer, tensor<1024xi32>, tensor<1024xi1>) -> tensor<1024xf32>
    %factor = "tile.broadcast"(%scale) {axes = []} : (f32) -> tensor<1024xf32>
    %new = arith.mulf %old, %factor : tensor<1024xf32>
    "tile.store"(%p, %new, %at, %inside) {operandSegmentSizes = array<i32: 1, 1, 1, 1>}
        : (!pointer, tensor<1024xf32>, tensor<1024xi32>, tensor<1024xi1>) -> ()
  }) {warps = 8, stages = 1} : (i64) -> ()
  return
}
