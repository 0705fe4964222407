// A block size becomes a constant, and fixes the axes that follow from it.

// RUN: tile-opt %s --tile-tiling=tiles=block:16 | FileCheck %s --implicit-check-not=tile.block_size
// CHECK:     "tile.grid"() ({
// CHECK-NOT:   scf.for
// CHECK:       "tile.iota"() : () -> tensor<19xi64>

// With no option, the cost model stays within the bounds.
// RUN: tile-opt %s --tile-tiling | FileCheck %s --check-prefix=CHOSEN
// CHOSEN: tiles = {block = {{16|32}} : i64}

// RUN: %fails tile-opt %s --tile-tiling=tiles=block | FileCheck %s --check-prefix=ERROR -DTEXT="expected a tile size such as m:128, not 'block'"
// RUN: %fails tile-opt %s --tile-tiling=tiles=block:0 | FileCheck %s --check-prefix=ERROR -DTEXT="expected a tile size"
// RUN: %fails tile-opt %s --tile-tiling=tiles=block:64 | FileCheck %s --check-prefix=ERROR -DTEXT="block"
// RUN: %fails tile-opt %s --tile-tiling=tiles=blok:16 | FileCheck %s --check-prefix=ERROR -DTEXT="no kernel has an axis or a block size named 'blok'"
// RUN: %fails tile-opt %s --tile-tiling=resident=blok | FileCheck %s --check-prefix=ERROR -DTEXT="named 'blok'"
// ERROR: error: {{.*}}[[TEXT]]

!data = tensor<?xi64, ["block + 3"]>

func.func @kernel(%out: !tile.view<i64, [[1]]>) {
  %c3 = arith.constant 3 : i64
  %block = "tile.block_size"() {label = "block", low = 16, high = 32} : () -> i64
  %size = arith.addi %block, %c3 : i64
  "tile.axis"(%size) {label = "block + 3"} : (i64) -> ()
  %0 = "tile.iota"() : () -> !data
  "tile.store"(%out, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!tile.view<i64, [[1]]>, !data) -> ()
  return
}
