"""The `torch.compile` backend. Unlike the rest of the package, it imports PyTorch at once.

To cover one more ATen op, write one of these:

- a row in `decompositions`, if PyTorch has a decomposition for it
- a rule in `rules`, if the language can say it on whole arrays. It fuses with its neighbours.
- a routine in `routines`, if it needs a kernel of its own

A rule or a routine that raises `tw.Error` leaves its op to PyTorch, and the message is the reason.
"""
