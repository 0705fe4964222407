// RUN: tile-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: tile-opt %S/Inputs/matmul-v1.mlir | tile-opt | FileCheck %s --check-prefix=STORED
// STORED: module attributes {tile.version = 1 : i64}
// STORED: "tile.dot"
// RUN: tile-opt %S/Inputs/ops-v1.mlir --split-input-file | FileCheck %s --check-prefix=OPS
// OPS: "tile.launch"
// OPS: "tt.dot"

// A comment or a string is no version: tile.version = 7
// CHECK: func.func private @unversioned
func.func private @unversioned() attributes {note = "tile.version = 7"}

// -----

// The version is what is wrong, whatever else the file holds.
// expected-error @+1 {{this IR has format version 2, but this release reads up to 1}}
module attributes {tile.version = 2 : i64} {
  tile.from_the_future !
}

// -----

// expected-error @+1 {{has format version 3}}
"builtin.module"() ({^bb0:}) {"tile.version" = 3} : () -> ()

// -----

// expected-error @+1 {{tile.version must be a positive integer, not "1"}}
module attributes {tile.version = "1"} {}

// -----

// expected-error @+1 {{has format version 4}}
module attributes {tile.version
    = 4} {}
