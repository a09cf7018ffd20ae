import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

N = 20_000
MIXED = fb.Spline(8).on("a") + fb.Linear().on("day") + fb.Categorical().on("site")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    a, b, site = np.sort(rng.uniform(-1, 1, N)), rng.normal(size=N), rng.integers(4, size=N)
    return pd.DataFrame({
        "a": a,
        "b": b,
        "day": np.datetime64("2024-01-01") + rng.integers(900, size=N).astype("m8[D]"),
        "site": np.array(list("nsew"))[site],
        "w": rng.uniform(0.5, 2, N) * (rng.random(N) > 0.1),
        "y": np.sin(3 * a) + b + site + rng.normal(0, 0.1, N),
    })  # fmt: skip


@pytest.fixture(scope="module")
def arrays(table):
    return table[["a", "b"]].to_numpy(), table["y"].to_numpy(), table["w"].to_numpy()


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def assert_same(model, expected, X):
    assert model.basis == expected.basis
    assert (model.n_rows, model.n_dropped) == (expected.n_rows, expected.n_dropped)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-7)
    assert_allclose(model.log_likelihood, expected.log_likelihood, rtol=1e-7)


def hidden(array, chunks):
    """The same rows, in chunks whose sizes Dask does not know."""
    lazy = da.from_array(array, chunks=(chunks, *array.shape[1:]))
    return lazy[da.ones(len(array), dtype=bool, chunks=(chunks,))]


def test_the_fit_is_least_squares(arrays):
    X, y, _ = arrays
    model = fb.fit(fb.Linear(), da.from_array(X, chunks=(3000, 1)), da.from_array(y, chunks=3000))
    expected = np.linalg.lstsq(np.column_stack([np.ones(N), X]), y)[0]
    assert_allclose([model.intercept, *model.coef], expected, rtol=1e-10)


FORMS = {
    "numpy": lambda array: array,
    "list": lambda array: array.tolist(),
    "pandas": lambda array: pd.Series(array, index=np.arange(N)[::-1]),
    "other chunks": lambda array: da.from_array(array, chunks=((0, 7, 0, 12_000, N - 12_007, 0),)),
    "unknown chunks": lambda array: hidden(array, 4321),
    "series": lambda array: dd.from_pandas(pd.Series(array), npartitions=3),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("known", [True, False])
def test_rows_are_paired_by_position(arrays, form, known):
    X, y, w = arrays
    chunks = (0, 5000, 0, 1, N - 5001, 0)
    lazy = da.from_array(X, chunks=(chunks, 2)) if known else hidden(X, chunks)
    model = fb.fit(fb.Polynomial(3), lazy, FORMS[form](y), sample_weight=FORMS[form](w))
    assert_same(model, fb.fit(fb.Polynomial(3), X, y, sample_weight=w), X)


@pytest.mark.parametrize(
    "basis",
    [
        MIXED,
        fb.Gaussian(12).on("a", "b"),
        fb.Spline(6, spacing="quantile").on("b"),
        fb.Constant(),
        fb.Custom(np.tanh).on("a"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("options", [{}, {"sample_weight": "w", "missing": "drop"}], ids=str)
def test_a_frame_resolves_and_fits_as_in_memory(table, basis, options):
    if options:
        table = table.assign(b=table.b.mask(table.b > 1.5), y=table.y.mask(table.a < -0.7))
    lazy = dd.from_pandas(table, npartitions=9)
    kept, lazy = (frame[(frame.a < 0) | (frame.a > 0.3)] for frame in (table, lazy))
    model, expected = (fb.fit(basis, X, "y", alpha=0.1, **options) for X in (lazy, kept))
    assert_same(model, expected, kept)


def test_known_chunks_give_the_sample_of_the_whole(arrays):
    X, y, _ = arrays
    model = fb.fit(fb.Gaussian(9), da.from_array(X, chunks=(1700, 2)), y, alpha=0.1)
    assert_same(model, fb.fit(fb.Gaussian(9), X, y, alpha=0.1), X)


def test_columns_of_a_shuffled_frame_stay_paired(table):
    lazy = dd.from_pandas(table, npartitions=5).shuffle("site", shuffle_method="tasks")
    model = fb.fit(fb.Linear(), lazy[["a", "b"]], lazy[["y", "w"]])
    assert_same(model, fb.fit(fb.Linear(), table[["a", "b"]], table[["y", "w"]]), table)


def test_objects_are_known_by_their_rows(table):
    objects = table.assign(day=table.day.dt.date, site=table.site.astype(object))
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(objects, npartitions=4)
        model = fb.fit(MIXED, lazy[lazy.a > 0], "y", alpha=0.1)
    assert_same(model, fb.fit(MIXED, table[table.a > 0], "y", alpha=0.1), table)


def test_update_adds_to_earlier_rows_by_name(table):
    basis = MIXED.resolve(table)
    statistics = fb.Statistics(basis).update(table[:100], ["y", "b"])
    statistics.update(dd.from_pandas(table.iloc[100:, ::-1], npartitions=5), ["b", "y"])
    assert_same(statistics.solve(0.1), fb.fit(basis, table, ["y", "b"], alpha=0.1), table)


def test_other_calls_read_a_partition_at_a_time(table, monkeypatch):
    lazy, model = dd.from_pandas(table, npartitions=4), fb.fit(MIXED, table, "y")
    for cls in (type(lazy), da.Array):
        monkeypatch.setattr(cls, "compute", None)
        monkeypatch.setattr(cls, "__array__", None)
    assert MIXED.resolve(lazy) == model.basis
    assert_allclose(model.basis(lazy), model.basis(table))
    assert_allclose(model.interval(lazy), model.interval(table))
    assert_allclose(model.score(lazy, "y", "w"), model.score(table, "y", "w"))
    assert_allclose(model.score(table, lazy.y), model.score(table, "y"))
    for folds in (3, "site"):
        found, expected = (
            fb.cross_validate(fb.Spline(5).on("a"), X, "y", alphas=[0.1, 10], folds=folds)
            for X in (lazy, table)
        )
        assert_allclose(found.mse, expected.mse)


@pytest.mark.parametrize("y", ["y", ["y", "b"]])
def test_predictions_are_lazy(table, y):
    model, calls = fb.fit(MIXED, table, y), []
    lazy = dd.from_pandas(table, npartitions=4)
    lazy = lazy.map_partitions(lambda part: calls.append(1) or part, meta=lazy._meta)
    mean, std = model.predict(lazy[lazy.a > 0], return_std=True, sample_weight="w")
    assert isinstance(mean, dd.Series if y == "y" else dd.DataFrame) and not calls
    expected = model.predict(table[table.a > 0], return_std=True, sample_weight="w")
    assert_allclose(dask.compute(mean, std), expected)


REARRANGED = {
    "merge": lambda f: f.merge(f.groupby("site").a.mean().rename("usual").reset_index(), on="site"),
    "sort": lambda f: f.sort_values("b"),
    "shuffle": lambda f: f.shuffle("site"),
    "repartition": lambda f: f[f.a > 0].repartition(npartitions=2),
    "new index": lambda f: f.set_index("b"),
}


@pytest.mark.parametrize("how", REARRANGED)
def test_predictions_stay_with_their_rows(table, tmp_path, how):
    model = fb.fit(fb.Linear().on("a") + fb.Categorical().on("site"), table, "y", offset="w")
    for number in range(4):  # The index repeats from file to file.
        table[number:400:4].to_parquet(tmp_path / f"{number}.parquet", index=False)
    frame = REARRANGED[how](dd.read_parquet(tmp_path))
    mean, std = model.predict(frame, return_std=True, sample_weight=2 * frame.w)
    got = frame.assign(mean=mean, std=std, alone=model.predict(frame)).compute()
    expected = model.predict(got, return_std=True, sample_weight=2 * got.w)
    assert_allclose(got[["mean", "std", "alone"]].T, [*expected, expected[0]])
    if how != "shuffle":  # Each run of a shuffle has its own order.
        apart = frame.compute()
        assert_allclose(mean.compute(), model.predict(apart))
        assert mean.compute().index.equals(apart.index)


def test_weights_in_memory_give_a_series_too(table):
    model, frame = fb.fit(MIXED, table, "y"), dd.from_pandas(table, npartitions=3)
    _, std = model.predict(frame, return_std=True, sample_weight=table.w.to_numpy())
    expected = model.predict(table, return_std=True, sample_weight="w")[1]
    assert_allclose(frame.assign(spread=std).compute().spread, expected)


def test_predictions_keep_the_partitions(table, arrays, tmp_path):
    X, y, w = arrays
    model, lazy = fb.fit(fb.Linear(), X, y), da.from_array(X, chunks=((5, N - 5), 1))
    assert model.predict(lazy).chunks == lazy.chunks[:1]
    assert_allclose(
        model.predict(lazy, True, sample_weight=w)[1], model.predict(X, True, sample_weight=w)[1]
    )
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame, model = dd.read_parquet(tmp_path), fb.fit(fb.Linear().on("a"), table, "y")
    assert_allclose(frame.assign(fit=model.predict(frame)).compute().fit, model.predict(table))
    with pytest.raises(ValueError, match="no column 'a'"):
        model.predict(frame[["b"]])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (lambda: da.ones((9, 2), chunks=4), np.ones(8), "y has 8 rows, but X has 9"),
        (lambda: hidden(np.ones(9), 4), da.ones(10), "y has 10 rows, but X has 9"),
        (lambda: da.ones((9, 2, 2)), np.ones(9), "1-D or 2-D"),
        (lambda: da.ones(9), None, "y is missing"),
        (lambda: da.ones(9), "y", "have no names"),
        (lambda: da.ones(9), Path("y.npy"), "Read it with Dask"),
        (lambda: dask.delayed(np.ones)(9), np.ones(9), "Make it a Dask array"),
        (lambda: da.ones(9, chunks=4) * np.nan, np.ones(9), "row 0 of partition"),
        (lambda: da.ones(0), np.ones(0), "no rows"),
        (lambda: da.ones(9)[da.ones(9) > 1], np.ones(0), "no rows"),
    ],
)
def test_bad_input_names_its_cause(X, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fb.fit(fb.Linear(), X(), y)


def test_progress_counts_each_partition(arrays):
    X, y, w = arrays
    calls = []
    lazy = da.from_array(X, chunks=(5000, 2))
    fb.fit(fb.Linear(), lazy, y, sample_weight=w, progress=lambda *call: calls.append(call))
    assert calls == [(done, N) for done in range(5000, N + 1, 5000)]


def test_a_cluster_fits_and_predicts(client, table):
    lazy, calls = dd.from_pandas(table, npartitions=7), []
    basis = MIXED + fb.Gaussian(5).on("b")
    model = fb.fit(basis, lazy, "y", alpha=0.1, progress=lambda *call: calls.append(call))
    assert_same(model, fb.fit(basis, table, "y", alpha=0.1), table)
    assert len(calls) == 7 and calls[-1] == (N, None)
    assert_allclose(model.predict(lazy).compute(), model.predict(table))
    assert_allclose(model.score(lazy[["a", "b", "day", "site"]], lazy.y), model.r2)


def test_a_workers_error_names_partition_and_row_and_changes_nothing(client, table):
    statistics = fb.Statistics(MIXED.resolve(table)).update(table[:10], "y")
    for column, value, message in [
        ("y", np.nan, "row 321 of partition 2, column 'y'"),
        ("site", "x", r"(?s)label 'x'.*partition 2"),
    ]:
        spoiled = table.copy()
        spoiled.loc[10_321, column] = value
        with pytest.raises(ValueError, match=message):
            statistics.update(dd.from_pandas(spoiled, npartitions=4), "y")
    assert statistics.n_rows == 10


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_worker_changes_nothing(client, arrays, tmp_path):
    X, y, _ = arrays
    marker = tmp_path / "killed"

    def die_once(block):
        if len(block) and block[0, 0] > 0.2 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    workers = client.run(os.getpid).values()
    lazy = da.from_array(X, chunks=(1000, 2)).map_blocks(die_once, meta=np.empty((0, 0)))
    model = fb.fit(fb.Polynomial(4), lazy, da.from_array(y, chunks=1000))
    assert int(marker.read_text()) in workers
    assert_same(model, fb.fit(fb.Polynomial(4), X, y), X)
