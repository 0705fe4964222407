// A pass that would change what is out of bounds refuses to run before tile-mask-padding.

// RUN: %fails tile-opt %s --tile-lower-views | FileCheck %s -DPASS=tile-lower-views
// RUN: %fails tile-opt %s --tile-schedule | FileCheck %s -DPASS=tile-schedule
// RUN: %fails tile-opt %s --tile-simplify | FileCheck %s -DPASS=tile-simplify

// CHECK: order.mlir:[[@LINE+2]]:1: error: [[PASS]] would
// CHECK: help: run tile-mask-padding first
func.func @kernel() {
  return
}
