"""Loaded through PYTHONPATH into a server and its keeper, to move their wall clock by CLOCK_SHIFT seconds."""

import os
import time

_real, _shift = time.time, float(os.environ["CLOCK_SHIFT"])
time.time = lambda: _real() + _shift
