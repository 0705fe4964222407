// RUN: tile-opt %S/../../driver/Inputs/matmul-v1.mlir --tile-inline --tile-tiling=tiles=n:128 | FileCheck %s

// An option overrides the kernel's config, which fixes the rest.
// CHECK: tiles = {k = 32 : i64, m = 64 : i64, n = 128 : i64}

// CHECK:      ^bb0(%[[I:.*]]: i64, %[[J:.*]]: i64):
// CHECK:      %[[SUM:.*]] = scf.for %[[K:.*]] = {{.*}} iter_args(%[[PARTIAL:.*]] = %{{.*}}) -> (tensor<64x128xf32>)
// CHECK:        "tile.index"(%{{.*}}, %[[I]], %[[K]])
// CHECK-NEXT:   %[[LHS:.*]] = "tile.load"{{.*}} -> tensor<64x32xf16>
// CHECK:        "tile.index"(%{{.*}}, %[[K]], %[[J]])
// CHECK-NEXT:   %[[RHS:.*]] = "tile.load"{{.*}} -> tensor<32x128xf16>
// CHECK-NEXT:   %[[NEXT:.*]] = "tile.dot"(%[[LHS]], %[[RHS]], %[[PARTIAL]])
// CHECK-NEXT:   scf.yield %[[NEXT]]
// CHECK:      arith.truncf %[[SUM]]
