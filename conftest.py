"""Tests draw off screen, and each process keeps to one core."""

import os

import pytest

os.environ.update(MPLBACKEND="Agg", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture
def uncapped():
    """Searches also try a claim beyond their witness, so that a false IQC cannot hide behind it."""
    from iqc_control.search import driver

    with driver.uncapped():
        yield
