// RUN: tile-opt %s --split-input-file --tile-inline --verify-diagnostics

func.func @kernel() {
  // expected-error @+1 {{recursion cannot be inlined: kernel -> kernel}}
  call @kernel() : () -> ()
  return
}

// -----

func.func @kernel() {
  // expected-note @+1 {{called from here}}
  call @even() : () -> ()
  return
}
func.func private @even() {
  // expected-note @+1 {{called from here}}
  call @odd() : () -> ()
  return
}
func.func private @odd() {
  // expected-error @+1 {{recursion cannot be inlined: even -> odd -> even}}
  call @even() : () -> ()
  return
}

// -----

func.func @kernel() {
  // expected-error @+1 {{cannot inline 'elsewhere', which has no body}}
  call @elsewhere() : () -> ()
  return
}
func.func private @elsewhere()

// -----

func.func @kernel() {
  // expected-error @+1 {{cannot inline 'blocks', which has more than one block}}
  call @blocks() : () -> ()
  return
}
func.func private @blocks() {
  return
^unreachable:
  return
}
