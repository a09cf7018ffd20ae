"""`Surface`: its functions, its resolution, its bands, and models of it on a grid."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.interpolate import BSpline

import fastbasis as fb
from fastbasis.cli import main
from fastbasis.gram.routes import forced
from fastbasis.solve.lattice import Lattice
from fastbasis.sparse.coarsening import coarsened


def hills(X, frequency=5):
    return np.sin(frequency * X[:, 0]) * np.cos(frequency * X[:, 1])


def readings(n_rows, frequency=5, noise=0.1):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 2))
    return X, hills(X, frequency) + noise * rng.normal(size=n_rows)


def test_its_functions_are_quadratic_b_splines_that_stay_level_beyond_the_bounds():
    surface = fb.Surface(spacing=0.25, bounds=([0, 1], [0.9, 1.5]))
    X = np.random.default_rng(0).uniform([-0.2, 0.9], [1.1, 1.7], (200, 2))
    inside = np.clip(X, [0, 1], [0.9, 1.5])
    lines = [
        BSpline(low + 0.25 * np.arange(-2, size + 1), np.eye(size), 2)
        for low, size in [(0, 6), (1, 4)]
    ]
    across, up = (line(own) for line, own in zip(lines, inside.T, strict=True))
    expected = np.einsum("ni,nj->nij", across, up).reshape(200, -1)
    np.testing.assert_allclose(surface(X), expected, atol=1e-14)
    slopes = lines[1](inside[:, 1], 1) * (inside == X)[:, 1:]
    expected = np.einsum("ni,nj->nij", across, slopes).reshape(200, -1)
    np.testing.assert_allclose(surface(X, derivative=1), expected, atol=1e-13)
    assert np.isnan(surface([[np.nan, 1.2]])).any()


@pytest.mark.parametrize("spans", [[1, 1], [100, 5], [1, 1e-9], [2, 3, 1]])
def test_size_is_about_the_count(spans):
    assert 4300 < fb.Surface(5000, bounds=(0, spans)).n_functions <= 5000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.Surface(100, spacing=1), "only one"),
        (lambda: fb.Surface(3_000_000), "3,000,000 functions.*smaller size"),
        (lambda: fb.Surface(spacing=-1), "positive"),
        (lambda: fb.Surface().on("a"), "two or three inputs, not 1"),
        (lambda: fb.fit(fb.Surface(), np.eye(4), np.ones(4)), "two or three inputs, not 4"),
        (lambda: fb.fit(fb.Surface(spacing=1e-4), np.eye(2), [1, 2]), "134,6.*wider spacing"),
        (lambda: fb.Statistics(fb.Surface(bounds=(0, 1))), "resolve"),
        (lambda: fb.fit(fb.Gaussian("data"), *readings(25_000)), "Surface"),
    ],
)
def test_refusals_name_a_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("power", [1, 2])
def test_the_roots_of_its_penalties_have_the_stated_modes(power):
    lattice = Lattice((4, 6, 3), 0.2)
    whitened = lattice.root(power) @ lattice.modes()
    expected = np.diag(lattice.eigenvalues(power))
    np.testing.assert_allclose(whitened.T @ whitened, expected, atol=1e-11)


def test_coarsened_sums_are_those_of_the_coarse_grid():
    X, y = readings(3000)
    state = fb.accumulate(fb.Surface(2600) + fb.Linear(), X * [1, 0.7], y)._flushed()
    training, sums = coarsened(state.training, state.sums)
    expected = fb.accumulate(training.basis, X * [1, 0.7], y)._flushed().sums
    coef = np.random.default_rng(0).normal(size=(training.form.size, 1))
    np.testing.assert_allclose(sums.times(coef), expected.times(coef), atol=1e-9)


def test_the_data_decides_the_resolution():
    new = np.random.default_rng(1).random((2000, 2))
    smooth, fine = (fb.fit(fb.Surface(), *readings(30_000, frequency)) for frequency in (4, 130))
    assert smooth.basis.n_functions < 2500 < 10_000 < fine.basis.n_functions
    assert np.std(smooth.predict(new) - hills(new, 4)) < 0.012
    assert np.std(fine.predict(new) - hills(new, 130)) < 0.09


def test_it_bridges_a_gap_without_overshoot_and_its_bands_widen():
    X, y = readings(6000)
    is_gap = np.hypot(*(X - 0.5).T) < 0.25
    model = fb.fit(fb.Surface(), X[~is_gap], y[~is_gap])
    assert abs(model.predict(X[is_gap])).max() < 1.15
    low, high = model.interval(X, kind="mean")
    assert np.mean((low < hills(X)) & (hills(X) < high)) > 0.93
    low, high = model.interval([[0.1, 0.5], [0.5, 0.5], [-0.06, 0.5], [-0.6, 0.5]], kind="mean")
    among_rows, in_gap, just_outside, far_outside = high - low
    assert 4 * among_rows < in_gap
    assert 2 * among_rows < just_outside < far_outside / 3


def test_its_edges_do_not_flatten_the_data_beside_them():
    X, y = readings(3000, noise=0)
    new = np.random.default_rng(1).random((2000, 2))
    assert np.std(fb.fit(fb.Surface(), X, y).predict(new) - hills(new)) < 6e-4


def test_a_second_pass_recovers_noise_that_the_sums_round_away():
    X, noise = readings(8000, 0, 1e-7)
    model = fb.fit(fb.Surface(500, bounds=(0, 1)), X, 1e3 * X[:, 0] ** 2 + noise, alpha=0)
    assert model.route == "sparse state + refined"
    assert model.sigma == pytest.approx(1e-7, rel=0.03)


def test_an_ill_conditioned_fit_of_moderate_size_is_made_densely():
    X, y = readings(4000)
    is_kept = np.hypot(*X.T) < 0.8
    model = fb.fit(fb.Surface(900), X[is_kept], y[is_kept], alpha=0)
    design = model.basis(X[is_kept])
    expected = design @ np.linalg.lstsq(design, y[is_kept], rcond=1e-13)[0]
    np.testing.assert_allclose(model.predict(X[is_kept]), expected, atol=1e-7)


def test_dask_streams_and_several_targets_give_the_same_fit():
    X, y = readings(4000)
    model = fb.fit(fb.Surface(700), X, y)
    lazy = fb.fit(fb.Surface(700), da.from_array(X, (1500, 2)), da.from_array(y, 1500))
    streamed = fb.fit(model.basis, ((X[i::9], y[i::9]) for i in range(9)))
    both = fb.fit(model.basis, X, np.column_stack([X[:, 0] + y[::-1], y]))
    expected = model.predict(X[:99], True)
    np.testing.assert_allclose(lazy.predict(X[:99], True), expected, atol=1e-4)
    np.testing.assert_allclose(streamed.predict(X[:99], True), expected, atol=1e-4)
    np.testing.assert_allclose(np.array(both.predict(X[:99], True))[..., 1], expected, atol=1e-4)
    assert both.dof[0] < both.dof[1] / 3


def test_counts_on_a_surface_are_fitted_as_they_are_densely():
    X, _ = readings(3000)
    counts = np.random.default_rng(1).poisson(np.exp(hills(X)))
    model = fb.fit(fb.Surface(400), X, counts, family="poisson")
    with forced("qr"):
        dense = fb.fit(model.basis, X, counts, family="poisson", alpha=model.alpha)
    assert "sparse state" in model.route
    found, expected = (own.interval(X, kind="mean") for own in (model, dense))
    np.testing.assert_allclose(found, expected, rtol=2e-3)


@pytest.fixture(scope="module")
def survey():
    X, y = readings(2000)
    sensor = np.resize(["=a", "b"], 2000)
    return pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "sensor": sensor, "y": y})


def test_a_grid_holds_the_mean_and_its_std(survey):
    model = fb.fit(fb.Surface(400).on("east", "north") + fb.Categorical().on("sensor"), survey, "y")
    grid = model.grid((7, 5))
    assert dict(grid.sizes) == {"east": 7, "north": 5, "sensor": 2}
    assert grid.east[[0, -1]].values.tolist() == [survey.east.min(), survey.east.max()]
    nodes = grid.to_dataframe().reset_index()
    mean, std = model.predict(nodes, return_std=True)
    np.testing.assert_allclose(nodes["mean"], mean)
    np.testing.assert_allclose(np.hypot(nodes["std"], model.sigma), std)
    line = model.grid(7, at={"sensor": "b", "north": grid.north.values[2]})
    np.testing.assert_allclose(line["std"], grid["std"][:, 2, 1])
    for options in ({"shape": (3, 3, 3)}, {"shape": 10**5}, {"at": {"y": 1}}):
        with pytest.raises(ValueError, match=r"at=|at names|no column"):
            model.grid(**options)
    image = model.plot(inputs=("east", "north"), std=True).collections[0]
    assert 0 < image.get_array().min() < image.get_array().max() < 0.1


def test_the_command_line_fits_and_grids(survey, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("rows.csv", index=False)
    basis = 'Surface().on("east", "north") + Random().on("sensor")'
    assert main(["fit", "rows.csv", "--target", "y", "--basis", basis, "-o", "m.fb"]) == 0
    assert "standard deviation" in capsys.readouterr().out
    expected = fb.load("m.fb").grid((6, 4))
    for name in ("map.nc", "map.csv", "map.parquet"):
        assert main(["grid", "m.fb", "--shape", "6", "4", "-o", name]) == 0
    xarray.testing.assert_allclose(xarray.load_dataset("map.nc"), expected)
    np.testing.assert_allclose(pd.read_parquet("map.parquet")["std"], np.ravel(expected["std"]))
    assert set(pd.read_csv("map.csv").sensor) == {"'=a", "b"}
    assert main(["grid", "m.fb", "--at", "sensor=b", "--at", "north=0.5", "--shape", "3"]) == 0
    assert capsys.readouterr().out.count("\n") == 4
