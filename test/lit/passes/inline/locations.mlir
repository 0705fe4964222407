// RUN: tile-opt %s --tile-inline --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @kernel
// CHECK-NEXT:    scf.if
// CHECK-NEXT:      arith.negf {{.*}} loc(callsite("inner.py":3:5 at callsite("outer.py":20:9 at "kernel.py":100:12)))
// CHECK-NEXT:    } loc(callsite("inner.py":2:1 at callsite("outer.py":20:9 at "kernel.py":100:12)))
// CHECK-NEXT:    arith.addf {{.*}} loc(callsite("outer.py":21:9 at "kernel.py":100:12))
// CHECK-NEXT:    return loc("kernel.py":101:5)
func.func @kernel(%a: f32, %p: i1) {
  call @outer(%a, %p) : (f32, i1) -> () loc("kernel.py":100:12)
  return loc("kernel.py":101:5)
}
func.func private @outer(%a: f32, %p: i1) {
  call @inner(%a, %p) : (f32, i1) -> () loc("outer.py":20:9)
  %0 = arith.addf %a, %a : f32 loc("outer.py":21:9)
  return
}
func.func private @inner(%a: f32, %p: i1) {
  scf.if %p {
    %0 = arith.negf %a : f32 loc("inner.py":3:5)
  } loc("inner.py":2:1)
  return
}
