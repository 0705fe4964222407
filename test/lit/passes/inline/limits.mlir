// Each helper calls the next one a number of times, and the last does one addition.

// RUN: %python %S/Inputs/call_tree.py --depth=64 --calls=1 | tile-opt --tile-inline | FileCheck %s
// CHECK:      func.func @f0
// CHECK-NEXT:   arith.addi
// CHECK-NEXT:   return

// RUN: %python %S/Inputs/call_tree.py --depth=2000 --calls=1 | not tile-opt --tile-inline 2>&1 | FileCheck %s --check-prefix=DEEP
// DEEP: <stdin>:{{[0-9]+}}:9: error: calls nest more than 64 deep
// DEEP-NEXT: call @f65(

// This would give 2^60 ops, so it has to be refused before anything is copied.
// RUN: %python %S/Inputs/call_tree.py --depth=60 --calls=2 | not tile-opt --tile-inline 2>&1 | FileCheck %s --check-prefix=WIDE
// WIDE: <stdin>:{{[0-9]+}}:9: error: inlining this call takes 'f{{[0-9]+}}' past 50,000 ops
