"""Whole-axis kernels: an expression in einx notation, and a Python body.

| module | job |
| --- | --- |
| `syntax` | text to a tree |
| `solving` | the length of each ellipsis and the size of each axis |
| `operands` | which axes of an array the body sees |
| `parameters` | the arguments of a call, by name |
| `plans` | all that a trace depends on, for one call |
| `views` | an array as a view with the body's axes |
| `batching` | the body's ops, given the axes that it does not see |
| `accesses` | indexed reads and updates of the arguments, as accesses to their arrays |
| `tidying` | checks and rewrites of the body's ops |
| `program` | a plan as IR |
| `source` | what the runtime calls |
"""
