// DEFINE: %{opt} = tile-opt %S/Inputs/matmul-v1.mlir

// RUN: %{opt} --emit=ttir | FileCheck %s --check-prefix=TTIR
// TTIR: tt.func {{.*}}@matmul
// TTIR: tt.dot

// RUN: %{opt} --emit=ttgir --target=sm_100 | FileCheck %s --check-prefix=TTGIR
// TTGIR: ttg.target = "cuda:100"

// RUN: %{opt} --emit=llir --target=sm_80 | FileCheck %s --check-prefix=LLIR
// LLIR: define {{.*}} @matmul
// LLIR: mma.sync

// RUN: %{opt} --emit=ptx --mlir-timing -o %t.ptx 2>&1 | FileCheck %s --check-prefix=TIMING
// RUN: FileCheck %s --check-prefix=PTX < %t.ptx
// TIMING: % passes
// TIMING: convert-tile-to-triton
// TIMING: ptxas
// PTX: .target sm_90a
// PTX: cp.async.bulk.tensor
// PTX: wgmma.mma_async
// PTX: .file {{.*}}matmul-v1.mlir

// Lowered IR needs no passes, and keeps the target that it was lowered for.
// RUN: %{opt} --tile-pipeline --target=sm_80 | tile-opt --emit=ptx | FileCheck %s --check-prefix=LOWERED
// LOWERED: .target sm_80

// RUN: %fails %{opt} --tile-inline --tile-tiling --tile-mask-padding --emit=ptx | FileCheck %s --check-prefix=PARTLY
// PARTLY: matmul-v1.mlir:13:3: error: cannot emit a kernel that is only partly lowered
