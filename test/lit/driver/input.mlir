// RUN: tile-opt %s --split-input-file --verify-diagnostics -o %t.expected
// RUN: FileCheck %s < %t.expected

// CRLF and a byte-order mark change nothing, in a file or in a pipe.
// RUN: %python %S/Inputs/resave.py utf-8-sig %s %t.mlir
// RUN: tile-opt %t.mlir --split-input-file --verify-diagnostics | diff - %t.expected
// RUN: tile-opt - --split-input-file --verify-diagnostics < %t.mlir | diff - %t.expected

// RUN: %python %S/Inputs/resave.py utf-16 %s %t.mlir
// RUN: %fails tile-opt %t.mlir | FileCheck %s --check-prefix=ENCODING
// ENCODING: .mlir:1:1: error: the input is not UTF-8 text

// RUN: %python -c "print('[' * 100000)" > %t.mlir
// RUN: %fails tile-opt %t.mlir | FileCheck %s --check-prefix=DEEP
// DEEP: .mlir:1:201: error: brackets nest more than 200 deep

// A part that fails does not stop the others, but there is no output file.
// RUN: rm -f %t.out
// RUN: %fails tile-opt %s --split-input-file -o %t.out | FileCheck %s --check-prefix=ERRORS
// RUN: test ! -e %t.out

// CHECK: func.func @first
func.func @first() {
  return
}

// -----

func.func @malformed() {
  // ERRORS:      input.mlir:[[@LINE+4]]:10: error: use of undeclared SSA value name
  // ERRORS-NEXT:   return %nothing : f32
  // ERRORS-NEXT:          ^
  // expected-error @below {{use of undeclared SSA value name}}
  return %nothing : f32
}

// -----

func.func @invalid() {
  // ERRORS: input.mlir:[[@LINE+2]]:8: error: 'tile.iota' op gives i32 or i64
  // expected-error-re @+1 {{gives i{{[0-9]+}} or i64}}
  %0 = "tile.iota"() : () -> tensor<4xf32>
  return
}

// -----

// CHECK-COUNT-3: {{^}}// -----
// CHECK: func.func @last
func.func @last() {
  return
}

// -----

func.func @unquoted() {
  // expected-error @+1 {{this op has only the generic form}}
  %0 = tile.iota : tensor<4xi32>
  return
}
