"""NVIDIA's GPUs: the driver, the native launcher, and the way through Triton to a cubin."""

import numpy as np

from tilewright.backends.cuda import _launcher
from tilewright.core.arrays import Array
from tilewright.core.sources import MISSING

_launcher.set_up(Array, np.integer, np.floating, MISSING)
