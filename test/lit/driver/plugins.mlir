// DEFINE: %{opt} = tile-opt %s --load-pass-plugin=%S/Inputs/passes.py

// RUN: %{opt} --label='text="a b" loud side=right tile-sizes=1,2' | FileCheck %s --check-prefix=FLAG
// FLAG: label = "a b 3 True right (1, 2)"

// RUN: %{opt} --pass-pipeline='builtin.module(func.func(cse,label{text=x count=5}))' \
// RUN:   | FileCheck %s --check-prefix=NESTED
// NESTED: label = "x 5 False left ()"

// RUN: %{opt} --help | FileCheck %s --check-prefix=HELP
// HELP:      --label Write the options on each kernel.
// HELP-NEXT:   text=<str>
// HELP-NEXT:   count=<int> (default 3)
// HELP:        side=<left|right> (default left)

// RUN: %fails %{opt} --label | FileCheck %s -DERROR="label needs the option 'text'"
// RUN: %fails %{opt} --label='text=a count=many' | FileCheck %s -DERROR="count of label takes int, not 'many'"
// RUN: %fails %{opt} --label='colour=red' | FileCheck %s -DERROR="label has no option 'colour'"
// RUN: %fails %{opt} --abort | FileCheck %s -DERROR="MLIR or Triton crashed on this input"
// RUN: %fails %{opt} --load-pass-plugin=%S/Inputs/passes.py | FileCheck %s -DERROR="defines the pass 'label' again"
// RUN: %fails tile-opt %s --load-pass-plugin=missing.py | FileCheck %s -DERROR="cannot load passes from 'missing.py': No such file"
// RUN: echo "pass" > %t.py
// RUN: %fails tile-opt %s --load-pass-plugin=%t.py | FileCheck %s -DERROR="defines no new pass"
// CHECK: tile-opt: error: {{.*}}[[ERROR]]

// RUN: echo "def (" > %t.py
// RUN: %fails tile-opt %s --load-pass-plugin=%t.py | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: .py:1:5: error: invalid syntax

// RUN: %fails %{opt} --buggy | FileCheck %s --check-prefix=BUG
// BUG:      Inputs/passes.py:{{[0-9]+}}:9: error: AttributeError: {{.*}} 'no_such_method'
// BUG-NEXT:   module.no_such_method()

// RUN: %fails %{opt} --refuse | FileCheck %s --check-prefix=REFUSED
// RUN: %fails %{opt} --corrupt | FileCheck %s --check-prefix=CORRUPT

// CORRUPT: plugins.mlir:[[@LINE+3]]:1: error: empty block
// REFUSED: plugins.mlir:[[@LINE+2]]:1: error: this kernel will not do
// REFUSED: help: write another
func.func @kernel() {
  return
}
