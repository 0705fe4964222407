"""The passes, one to a file or folder, and the pipeline that orders them."""
