"""Targets of each family, and statsmodels' name for it."""

import numpy as np
import pytest
from scipy.special import expit


@pytest.fixture
def draw(rng):
    """Targets about a linear predictor."""

    def draw(family, predictor):
        rate = np.exp(np.minimum(predictor, 40))
        return {
            "gaussian": lambda: rng.normal(predictor, 0.5),
            "binomial": lambda: 1.0 * (rng.random(len(rate)) < expit(predictor)),
            "poisson": lambda: 1.0 * rng.poisson(rate),
            "negative_binomial": lambda: 1.0 * rng.poisson(rng.gamma(3, rate / 3)),
            "gamma": lambda: rng.gamma(3, rate / 3),
            "student": lambda: predictor + 0.5 * rng.standard_t(3, len(rate)),
        }[family]()

    return draw
