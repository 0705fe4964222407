// Passes run in the order given, ours and upstream's alike.

// RUN: tile-opt %s --tile-inline --cse | FileCheck %s
// RUN: tile-opt -tile-inline -cse -mlir-disable-threading=true --mlir-print-op-generic=false < %s | FileCheck %s
// RUN: tile-opt %s --pass-pipeline='builtin.module(tile-inline, func.func(cse))' | FileCheck %s
// RUN: tile-opt %s --pass-pipeline 'tile-inline,canonicalize{max-iterations=2},cse' | FileCheck %s
// CHECK:      %[[SQUARE:.*]] = arith.mulf
// CHECK-NEXT: return %[[SQUARE]], %[[SQUARE]]

// RUN: tile-opt %s --cse --tile-inline | FileCheck %s --check-prefix=REVERSED
// REVERSED-COUNT-2: arith.mulf

// RUN: tile-opt %s --tile-inline --cse --mlir-print-ir-before-all --mlir-print-ir-after-all -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DUMPS
// DUMPS:     // -----// IR Dump Before tile-inline //----- //
// DUMPS:     call @square
// DUMPS:     IR Dump After tile-inline
// DUMPS-NOT: call @square
// DUMPS:     IR Dump Before cse
// DUMPS:     IR Dump After cse

// RUN: tile-opt %s --tile-inline --cse --mlir-print-ir-after=cse -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ONE --implicit-check-not="IR Dump"
// ONE: IR Dump After cse

// RUN: tile-opt %s --tile-inline --cse --mlir-timing -o %t 2>&1 | FileCheck %s --check-prefix=TIMING
// TIMING:      Total: {{[0-9.]+}} s
// TIMING-NEXT: user system wall share name
// TIMING-NEXT: % parser
// TIMING-NEXT: % passes
// TIMING-DAG:  % tile-inline
// TIMING-DAG:  % cse

// RUN: tile-opt %s --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=LOC
// RUN: tile-opt %s --mlir-print-op-generic | FileCheck %s --check-prefix=GENERIC

func.func @kernel(%x: f32) -> (f32, f32) {
  %0 = func.call @square(%x) : (f32) -> f32
  %1 = func.call @square(%x) : (f32) -> f32
  return %0, %1 : f32, f32
}

func.func private @square(%x: f32) -> f32 {
  // GENERIC: "arith.mulf"(
  // LOC: arith.mulf {{.*}} loc("{{.*}}pipelines.mlir":[[@LINE+1]]:8)
  %0 = arith.mulf %x, %x : f32
  return %0 : f32
}
