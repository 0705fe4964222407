"""`python -m tilewright.tools` is `tile-opt`."""

import sys

from tilewright.tools.main import main

sys.exit(main())
