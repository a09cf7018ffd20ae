"""`predict` on many rows takes shortcuts. They give what the design matrix gives."""

import numpy as np
import pytest

import fastbasis as fb
from fastbasis.model.predicting import shortcuts as means


def grid(side, n_inputs):
    axes = np.meshgrid(*[np.linspace(0, 1, side)] * n_inputs)
    return np.stack(axes, axis=-1).reshape(-1, n_inputs)


@pytest.fixture
def shortcuts_taken(monkeypatch):
    """Makes the shortcuts worth their while on few rows, and records which are taken."""
    monkeypatch.setattr(means, "_WORTH_PLANNING", 0)
    monkeypatch.setattr(means, "_PER_PATCH", 0)
    taken = set()
    for name in ("_by_table", "_by_patches"):
        method = getattr(means.Means, name)

        def spy(self, *arguments, name=name, method=method):
            taken.add(name)
            return method(self, *arguments)

        monkeypatch.setattr(means.Means, name, spy)
    return taken


@pytest.mark.parametrize("offset", [0.0, 1e6])
@pytest.mark.parametrize(
    ("n_inputs", "side", "width", "n_targets", "alpha", "shortcut"),
    [
        (1, 300, 0.004, 1, 1e-3, "_by_table"),
        (2, 20, 0.2, 2, 1e-3, "_by_table"),
        (2, 16, 0.2, 1, 0, "_by_table"),  # Huge coefficients: its cells must be refused.
        (2, 25, 0.012, 1, 1e-3, "_by_patches"),
        (3, 10, 0.02, 5, 1e-3, "_by_patches"),
    ],
)
def test_shortcuts_equal_the_direct_sum(
    rng, shortcuts_taken, offset, n_inputs, side, width, n_targets, alpha, shortcut
):
    X = rng.random((3000, n_inputs))
    y = 50 + np.sin(6 * X[:, :1]) + rng.normal(0, 0.1, (len(X), n_targets))
    basis = fb.Gaussian(grid(side, n_inputs) + offset, width)
    model = fb.fit(basis, X + offset, y, alpha=alpha)
    new = rng.uniform(-0.05, 1.05, (30_001, n_inputs)) + offset
    new[[5, 20_000], 0] = np.nan, np.inf
    direct = np.concatenate([model.predict(part) for part in np.array_split(new, 40)])
    assert not shortcuts_taken
    np.testing.assert_allclose(model.predict(new), direct, rtol=0, atol=1e-10)
    assert shortcuts_taken == {shortcut}
    assert np.isnan(direct).any(axis=1).sum() == 2
    rounding = 1e-14 * abs(model.coef).sum() + 1e-12
    np.testing.assert_allclose(
        direct[6:99], basis(new[6:99]) @ model.coef + model.intercept, atol=rounding
    )
