"""`python -m tilewright._driver` is `tile-opt`."""

import sys

from tilewright._driver.main import main

sys.exit(main())
