// RUN: tile-opt %S/../../driver/Inputs/matmul-v1.mlir --tile-inline --tile-tiling --tile-mask-padding -o %t

// A matmul gets TMA by default. Triton may fuse its persistent loop with the one over k.
// RUN: tile-opt %t --tile-lower-views --tile-schedule=persistent | FileCheck %s --check-prefixes=CHECK,PERSISTENT
// CHECK:            func.func @matmul
// PERSISTENT:       %[[SMS:.*]] = "tile.multiprocessors"
// PERSISTENT-NEXT:  %[[PROGRAMS:.*]] = arith.minsi %[[TILES:.*]], %[[SMS]]
// PERSISTENT-NEXT:  "tile.grid"(%[[PROGRAMS]])
// PERSISTENT-NEXT:  ^bb0(%[[PROGRAM:.*]]: i64):
// PERSISTENT-NEXT:    scf.for %{{.*}} = %[[PROGRAM]] to %[[TILES]] step %[[SMS]]
// PERSISTENT:           scf.for
// PERSISTENT-COUNT-2:     "tile.bulk_load"
// PERSISTENT:           "tile.bulk_store"
// PERSISTENT-NEXT:    {tt.flatten}

// RUN: tile-opt %t --tile-lower-views=bulk-copies=false --tile-schedule=persistent=false \
// RUN:   | FileCheck %s --check-prefixes=CHECK,PLAIN
// PLAIN-NOT:        "tile.multiprocessors"
// PLAIN:            ^bb0(%{{[a-z0-9]+}}: i64):
// PLAIN:            scf.for
// PLAIN-COUNT-2:      "tile.load"
// PLAIN-NOT:        scf.for
// CHECK:            stages = 2 : i64, warps = 4 : i64

// RUN: tile-opt %t --tile-lower-views --tile-schedule='band=5 warps=8 stages=4' | FileCheck %s --check-prefix=OPTIONS
// OPTIONS:          %[[BAND:.*]] = arith.constant 5 : i64
// OPTIONS-NEXT:     arith.remsi %{{.*}}, %[[BAND]]
// OPTIONS:          stages = 4 : i64, warps = 8 : i64

// RUN: %fails tile-opt %t --tile-schedule=warps=3 | FileCheck %s --check-prefix=ERROR
// ERROR: error: tile-schedule cannot use {{.*}}warps
