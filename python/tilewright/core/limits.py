"""What the compiler refuses to exceed."""

MAX_RANK = 16
"""Axes of an array, of one level of a view, or of a tile."""

MAX_TILE_ELEMENTS = 2**18
"""Elements of one tile, with each axis rounded up to a power of two."""

MAX_CALL_DEPTH = 64
"""Helpers that call helpers."""

MAX_RECURSIONS = 2048
"""Calls of a helper from within itself, in one kernel. A tree over 1,024 leaves takes 2,046."""

MAX_OPS = 50_000
"""Ops in one function once its helpers are inlined."""

MAX_STEPS = 20_000
"""Statements that one kernel may evaluate, counting each iteration of an unrolled loop."""

MAX_ITERATIONS = 1024
"""Iterations of a `range` or a `while` that is unrolled because the kernel needs that."""

MAX_EXPRESSION_LENGTH = 1000
"""Characters of an expression in einx notation."""

MAX_EXPRESSION_DEPTH = 16
"""Parentheses and brackets inside each other."""

SMALL_INDEX = 2**30
"""The largest size that a kernel with 32-bit indices takes. The rest is room for a last tile."""

MAX_UNROLLED_INSTRUCTIONS = 20_000
"""That a thread runs on tiles which crowd its registers. So many compile in up to 20 s."""

MAX_COMPILE_SECONDS = 300
"""How long Triton, LLVM and `ptxas` together may take for one device function."""
