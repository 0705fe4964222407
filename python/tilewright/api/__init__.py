"""The ways to make a `Kernel`, which join a front end to the runtime."""
