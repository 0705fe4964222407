// A driver that knows nothing of Tilewright loads the IRDL in dialects/, and checks IR against it.
// torch-mlir-opt is upstream's mlir-opt with a few more dialects.

// RUN: torch-mlir-opt --irdl-file=%dialects/tile.irdl.mlir %S/views.mlir | FileCheck %s --check-prefix=VIEWS
// VIEWS: "tile.tile"

// RUN: %fails torch-mlir-opt --irdl-file=%dialects/tile.irdl.mlir %S/host-invalid.mlir --split-input-file \
// RUN:   | FileCheck %s --check-prefix=INVALID
// INVALID: error: expected 'i64' but got 'i32'

// RUN: torch-mlir-opt --irdl-file=%dialects/tt.irdl.mlir %s | FileCheck %s
// CHECK: "tt.addptr"{{.*}} -> !tt.ptr<f32>
func.func @move(%pointer: !tt.ptr<f32>, %offset: i32) -> !tt.ptr<f32> {
  %moved = "tt.addptr"(%pointer, %offset) : (!tt.ptr<f32>, i32) -> !tt.ptr<f32>
  return %moved : !tt.ptr<f32>
}
