"""`fit(..., by=)`: each group's model is that of `fit` on its rows alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.cli import main
from fastbasis.storage import archive

SPLINE = fb.Spline(8, bounds=(0, 1)).on("x")


def table(sizes, seed=0):
    """Interleaved groups, each with its own level, wiggle and noise."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, z = rng.uniform(0, 1, (2, len(group)))
    weight = rng.uniform(0.5, 2, len(group))
    noise = rng.normal(0, 0.05 * (1 + group % 3)) / np.sqrt(weight)
    y = 10 * group + np.sin(group % 8 * x) + z + noise
    kind = rng.choice(["u", "v", "w"], len(group))
    return pd.DataFrame({"x": x, "z": z, "kind": kind, "g": group, "w": weight, "y": y})


DATA = table([300, 40, 12, 8, 9, 1, 700, 90, 33])
NEW = table([3] * 9, seed=1)


def assert_like_separate_fits(models, data, y="y", tolerance=1e-6, **options):
    assert list(models) == sorted(set(data.g.dropna()))
    for label, rows in data.groupby("g"):
        model, alone = models[label], fb.fit(models.basis, rows, y, **options)
        assert (model.n_rows, model.n_dropped) == (alone.n_rows, alone.n_dropped)
        assert model.rank == alone.rank
        at = rows.dropna().head(50)
        assert_allclose(model.predict(at), alone.predict(at), rtol=0, atol=tolerance)
        if options.get("penalty") != "lasso" and np.all(alone.n_rows - alone.dof > 2):
            assert_allclose(model.interval(at), alone.interval(at), rtol=0, atol=100 * tolerance)
            for name in ("coef", "intercept", "stderr", "dof", "r2", "log_likelihood"):
                actual, expected = getattr(model, name), getattr(alone, name)
                assert_allclose(actual, expected, 100 * tolerance, 100 * tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (SPLINE, {}),
        (SPLINE, {"alpha": "gcv", "sample_weight": "w"}),
        (SPLINE, {"intercept": False}),
        (SPLINE, {"alpha": 0.1, "penalty": "smooth"}),
        (SPLINE + fb.Linear().on("z"), {"sample_weight": "w"}),
        (SPLINE + fb.Categorical().on("kind"), {}),
        (fb.Spline(5).on("x", "z"), {"tolerance": 1e-3}),
        (fb.Spline(6, period=1).on("x"), {}),
        (fb.Polynomial(2).on("x", "z"), {}),
        (fb.Polynomial(3).on("x"), {"alpha": 0.5}),
        (fb.Gaussian(5, 0.3).on("x"), {}),
        (fb.Sigmoid(4).on("x"), {}),
        (fb.Fourier(130, 2).on("x"), {"alpha": 1.0}),
        (SPLINE, {"y": ["y", "z"]}),
        (fb.Spline(8, shape="increasing").on("x"), {}),
        (fb.Polynomial(3).on("x", "z"), {"alpha": 0.01, "penalty": "lasso"}),
        (SPLINE + fb.Random().on("kind"), {"tolerance": 1e-3}),
    ],
    ids=str,
)
def test_each_model_is_that_of_its_rows(basis, options):
    options = {"y": "y"} | options
    tolerance = options.pop("tolerance", 1e-6)
    models = fb.fit(basis, DATA, by="g", **options)
    assert_like_separate_fits(models, DATA, tolerance=tolerance, **options)


@pytest.mark.parametrize("method", ["auto", "gcv"])
def test_many_groups_get_the_strengths_of_separate_fits(method):
    data = table(np.arange(3, 120, 3))
    models = fb.fit(SPLINE, data, "y", by="g", alpha=method)
    for label, rows in data.groupby("g"):
        alone = fb.fit(models.basis, rows, "y", alpha=method)
        assert_allclose(models[label].predict(rows), alone.predict(rows), rtol=0, atol=1e-5)


def test_small_groups_get_honest_intervals():
    rng, sizes = np.random.default_rng(3), np.repeat([1, 2, 3, 5, 8, 15], 100)
    labels = np.r_[np.arange(600).repeat(sizes), np.arange(600).repeat(10)]
    x = rng.uniform(0, 1, len(labels))
    y, old, new = np.sin(3 * x) + rng.normal(0, 0.3, len(x)), *np.s_[:-6000, -6000:]
    models = fb.fit(fb.Spline(8, bounds=(0, 1)), x[old], y[old], by=labels[old])
    low, high = models.interval(x[new], labels[new])
    assert np.all(low[:2000] == -np.inf)
    assert np.all(high[:2000] == np.inf)
    assert ((low < y[new]) & (y[new] < high)).reshape(6, -1).mean(axis=1).min() > 0.9


def test_least_squares_equals_numpy():
    models = fb.fit(fb.Polynomial(2), DATA.x.to_numpy(), DATA.y.to_numpy(), by=DATA.g.to_numpy())
    for label, rows in DATA[DATA.g != 5].groupby("g"):
        coef = np.polynomial.polynomial.polyfit(rows.x, rows.y, 2)
        assert_allclose([models[label].intercept, *models[label].coef], coef, atol=1e-9)


def test_large_and_small_groups_over_several_batches():
    data = table([500_000, 100_000, *[2000] * 8])
    data = pd.concat([data.iloc[:400_000], data.iloc[400_000:].sort_values("g")])
    models = fb.fit(SPLINE, data, "y", by="g", sample_weight="w")
    assert_like_separate_fits(models, data, sample_weight="w")
    rows = data[data.g == 3]
    assert_allclose(models[3].input_ranges[0][::2], [rows.x.min(), rows.x.max()], rtol=0)


def test_groups_far_from_each_other_keep_their_digits():
    data = table([60] * 6)
    data["y"] *= 1e3 ** (data.g - 2.0)
    data["x"] = data.x + 1e6 * data.g**2
    models = fb.fit(fb.Polynomial(5).on("x"), data, "y", by="g")
    for label, rows in data.groupby("g"):
        curve = np.polynomial.Chebyshev.fit(rows.x - rows.x.min(), rows.y, 5)
        assert_allclose(models[label].predict(rows), curve(rows.x - rows.x.min()), rtol=1e-9)


@pytest.mark.parametrize("kind", ["stream", "csv", "parquet", "dask", "polars"])
@pytest.mark.parametrize("basis", [SPLINE, fb.Polynomial(3).on("x")], ids=str)
def test_any_source(kind, basis, tmp_path):
    data = source = table([200, 31, 400, 8, 150]).sort_values("x", ignore_index=True)
    if kind == "stream":
        source = (data.iloc[start : start + 7] for start in range(0, len(data), 7))
    elif kind == "dask":
        data = pd.concat([data.iloc[::2], data.iloc[1::2]], ignore_index=True)
        source = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    elif kind == "polars":
        source = pytest.importorskip("polars").from_pandas(data)
    else:
        getattr(data, f"to_{kind}")(source := tmp_path / f"rows.{kind}", index=False)
    models = fb.fit(basis, source, "y", by="g")
    assert_like_separate_fits(models, data)
    if kind == "dask":
        fitted = source.assign(fitted=models.predict(source)).compute().fitted
        assert_allclose(fitted, models.predict(data), atol=1e-9)
        x, labels = (source[name].to_dask_array(lengths=True) for name in "xg")
        _, std = fb.fit(fb.Spline(8), x, data.y, by=labels).predict(x, labels, return_std=True)
        assert std.compute().shape == (len(data),)
    elif kind != "stream":
        assert_allclose(models.predict(source), models.predict(data), atol=1e-9)


def test_missing_values_are_counted_in_their_groups():
    data = table([50, 60, 70]).astype({"g": float})
    data.loc[::9, "y"] = data.loc[5::40, "g"] = np.nan
    data.loc[::6, "w"] = 0.0
    with pytest.raises(ValueError, match=r"row 5, column 'g' \(by\)"):
        fb.fit(SPLINE, data, "y", by="g", sample_weight="w")
    options = {"sample_weight": "w", "missing": "drop"}
    models = fb.fit(SPLINE, data, "y", by="g", **options)
    assert_like_separate_fits(models, data, **options)
    assert models.n_dropped == (data.isna().any(axis=1) & (data.w > 0)).sum()
    assert_array_equal(np.isnan(models.predict(data)), data.g.isna())
    with pytest.raises(ValueError, match="no rows"):
        fb.fit(SPLINE, data.assign(g=np.nan), "y", by="g", missing="drop")


def test_predictions_follow_each_row_s_label():
    models = fb.fit(SPLINE, DATA, "y", by="g")
    actual = [
        *models.predict(NEW, return_std=True, sample_weight="w"),
        *models.interval(NEW.drop(columns="g"), NEW.g.to_numpy(), level=0.8, kind="mean"),
    ]
    for label, rows in NEW.groupby("g"):
        expected = [
            *models[label].predict(rows, True, sample_weight="w"),
            *models[label].interval(rows, 0.8, "mean"),
        ]
        assert_allclose(np.array(actual)[:, rows.index], expected)
    assert models.predict(NEW.iloc[:0]).shape == (0,)


def test_a_new_label_is_named():
    models = fb.fit(fb.Linear(), DATA.x, DATA.y, by=DATA.kind)
    assert "q" not in models
    with pytest.raises(KeyError, match=r"'q'.*'u', 'v', 'w'"):
        models["q"]
    with pytest.raises(ValueError, match=r"No group has the label 'q'.*row 1"):
        models.predict([0.1, 0.2], by=["u", "q"])
    with pytest.raises(ValueError, match="Give by="):
        models.predict([0.1, 0.2])


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a"],
        [True, False],
        [2.5, -1.0],
        [2**62 + 1, 2**62],
        ["10", "9"],
        pd.to_datetime(["2024-03-01", "2024-01-31"]),
    ],
    ids=str,
)
def test_labels_of_any_type_survive_files_and_pickles(labels, tmp_path):
    data = table([30, 20])
    data["g"] = pd.Series(labels)[data.g].to_numpy()
    models = fb.fit(SPLINE, data, "y", by="g")
    models.save(tmp_path / "models.fb")
    for twin in models, fb.load(tmp_path / "models.fb"), pickle.loads(pickle.dumps(models)):
        assert list(twin) == sorted(labels)
        assert twin[labels[0]].n_rows == twin[np.asarray(labels)[0]].n_rows == 30
        assert_array_equal(twin.interval(data), models.interval(data))


def test_a_file_whose_labels_do_not_match_its_models_is_refused(tmp_path):
    fb.fit(SPLINE, DATA, "y", by="g").save(path := tmp_path / "models.fb")
    document = archive.read(path)
    document["grouping"]["labels"].pop()
    archive.write(path, document)
    with pytest.raises(ValueError, match="damaged"):
        fb.load(path)


def test_too_many_groups_are_refused():
    x = np.linspace(0, 1, 5000)
    with pytest.raises(ValueError, match=r"limit is .* groups"):
        fb.fit(fb.Fourier(400, 1), x, x, by=x)


def test_the_command_line(tmp_path, capsys):
    rows, saved, out = (str(tmp_path / name) for name in ("rows.csv", "models.fb", "out.csv"))
    DATA[["x", "kind", "y"]].to_csv(rows, index=False)
    main(["fit", rows, "--target", "y", "--basis", "Spline(8)", "--by", "kind", "-o", saved])
    assert "3 groups, 1,193 rows" in capsys.readouterr().out
    main(["predict", saved, rows, "--std", "-o", out])
    models = fb.fit(fb.Spline(8), DATA[["x"]], DATA.y, by=DATA.kind)
    assert_allclose(pd.read_csv(out).T, models.predict(DATA, DATA.kind, return_std=True), 1e-6)


@pytest.mark.parametrize("form", ["table", "parquet"])
def test_waves_that_cancel_between_groups_still_get_their_knots(form, tmp_path, rng):
    x, sign = rng.random(20_000), rng.choice([-1, 1], 20_000)
    truth = sign * np.sin(24 * np.pi * x)
    table = pd.DataFrame({"x": x, "g": np.where(sign > 0, "a", "b"), "y": rng.normal(truth, 0.3)})
    table.loc[3, "y"] = np.nan
    table.to_parquet(path := tmp_path / "rows.parquet")
    models = fb.fit(fb.Spline(), table if form == "table" else path, "y", by="g", missing="drop")
    assert np.std(models.predict(table) - truth) < 0.04
