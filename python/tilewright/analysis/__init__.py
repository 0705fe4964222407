"""What passes ask about a kernel. Nothing here changes the meaning of the IR."""
