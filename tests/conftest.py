"""Fixtures that every test may use."""

import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of reference data sets, which are not part of the repository."""
    folder = os.environ.get("FASTBASIS_DATA")
    if not folder:
        pytest.skip("set FASTBASIS_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture
def rng():
    """A generator that starts from the same seed in every test."""
    return np.random.default_rng(0)
