// Every axis of this matmul may overrun, and that costs no select. A second run changes nothing.

// RUN: tile-opt %S/../../driver/Inputs/matmul-v1.mlir --tile-inline --tile-tiling --tile-mask-padding -o %t
// RUN: FileCheck %s --implicit-check-not=arith.select < %t
// RUN: tile-opt %t --tile-mask-padding | diff - %t

// CHECK:      scf.for {{.*}} -> (tensor<64x64xf32>
// CHECK:        %[[NEXT:.*]] = "tile.dot"
// CHECK-NEXT:   scf.yield %[[NEXT]]{{[, ]}}
