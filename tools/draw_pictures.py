"""Write docs/pictures again, by running the Python blocks of the tutorial."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parents[1] / "docs"
COLORS = 32
"""A palette keeps the files small."""


def main() -> None:
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "tutorial.py")
        script.write_text("\n".join(blocks), encoding="utf-8")
        subprocess.run([sys.executable, script], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        for path in Path(folder).glob("*.png"):
            picture = Image.open(path).convert("RGB").quantize(COLORS, Image.Quantize.MAXCOVERAGE)
            picture.save(DOCS / "pictures" / path.name, optimize=True)


if __name__ == "__main__":
    main()
