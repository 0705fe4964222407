"""Print a kernel and `depth` helpers, each of which calls the next `calls` times."""

import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--depth", type=int)
parser.add_argument("--calls", type=int)
options = parser.parse_args()

for level in range(options.depth + 1):
    steps = [f"call @f{level + 1}(%x{i}) : (i32) -> i32" for i in range(options.calls)]
    if level == options.depth:
        steps = ["arith.addi %x0, %x0 : i32"]
    print(f"func.func {'private' if level else ''} @f{level}(%x0: i32) -> i32 {{")
    for number, step in enumerate(steps, start=1):
        print(f"  %x{number} = {step}")
    print(f"  return %x{len(steps)} : i32\n}}")
