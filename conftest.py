"""Tests draw off screen, and each process keeps to one core."""

import os

os.environ.update(MPLBACKEND="Agg", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
