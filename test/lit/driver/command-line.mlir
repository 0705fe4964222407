// RUN: tile-opt --help | FileCheck %s --check-prefix=HELP
// HELP: usage: tile-opt
// HELP: --pass-pipeline
// HELP: passes:
// HELP: --tile-inline Replace each call
// HELP: --tile-tiling
// HELP: tiles=<

// RUN: %fails tile-opt %s --tile-inlin | FileCheck %s --check-prefix=TYPO
// TYPO:      tile-opt: error: unknown pass or option 'tile-inlin'
// TYPO-NEXT: help: did you mean tile-inline?

// RUN: %fails tile-opt missing.mlir | FileCheck %s -DERROR="cannot read 'missing.mlir': No such file"
// RUN: %fails tile-opt %s -o %t.missing/out.mlir | FileCheck %s -DERROR="cannot write"
// RUN: %fails tile-opt %s --target=sm_12 | FileCheck %s -DERROR="invalid choice: 'sm_12'"
// RUN: %fails tile-opt %s --cse=no-such=1 | FileCheck %s -DERROR="no-such"
// RUN: %fails tile-opt %s --cse --pass-pipeline=cse | FileCheck %s -DERROR="cannot be combined"
// RUN: %fails tile-opt %s --pass-pipeline='builtin.module(cse' | FileCheck %s -DERROR="missing ')'"
// RUN: %fails tile-opt %s --pass-pipeline='func.func(nothing)' | FileCheck %s -DERROR="unknown pass or option 'nothing'"
// RUN: %fails tile-opt %s --pass-pipeline='func.func(tile-inline)' | FileCheck %s -DERROR="cannot be nested in func.func"
// RUN: %fails tile-opt %s --mlir-print-ir-after=nothing | FileCheck %s -DERROR="unknown pass or option 'nothing'"
// RUN: %fails tile-opt %s --emit=ptx | FileCheck %s -DERROR="there is no device code to emit as ptx"
// CHECK: tile-opt: error: {{.*}}[[ERROR]]
