"""Calls as pure functions of arrays, which is how `torch.func` and JAX need them.

Those libraries hand a kernel arrays that have no memory yet. So the call is made on stand-ins, and
its launches are recorded as a script. Batching a script or differentiating it gives more scripts,
so transforms compose in any order.

| module | job |
| --- | --- |
| `scripts` | launches on numbered buffers, and how they are recorded and run |
| `batching` | a script with one more parallel axis |
| `derivatives` | a script's forward and backward |
| `calls` | a call of a kernel or of a fused program, as scripts |
| `sharding` | along which axes a call may run on shards |
"""
