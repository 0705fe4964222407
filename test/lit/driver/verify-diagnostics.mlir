// RUN: %fails tile-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: verify-diagnostics.mlir:[[@LINE+1]]:4: error: expected error "a fault" was not produced
// expected-error @+1 {{a fault}}
func.func private @valid()

// -----

// CHECK: verify-diagnostics.mlir:[[@LINE+1]]:{{[0-9]+}}: error: unexpected error:
func.func private @invalid(nonsense)
