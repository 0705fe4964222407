"""Copy a file as an editor on Windows would save it: resave.py ENCODING SOURCE COPY."""

import sys
from pathlib import Path

encoding, source, copy = sys.argv[1:]
Path(copy).write_text(Path(source).read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
