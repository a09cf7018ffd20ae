import copy
import pickle
import random
import subprocess
import sys
import warnings
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from fixtures import generate
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.storage import archive as storage

TABLE = generate.table()
BASES = [
    fb.Constant(),
    fb.Linear().on("a", "day", "wait"),
    fb.Polynomial(3, max_interaction=1).on(0, 1),
    fb.Polynomial(4, family="legendre", q=0.7, orthonormal=True).on("a", "day"),
    fb.Polynomial(exponents=[[1, 2], [0, 3]], family="hermite").on("b", "a"),
    fb.Gaussian(7).on("a", "day"),
    fb.Gaussian("data", width=0.2).on("a"),
    fb.Radial("thin_plate", 6).on("a", "b"),
    fb.Sigmoid(4).on("a", "b"),
    fb.Spline(5, spacing="quantile").on("a", "code"),
    fb.Spline(5, 2, bounds=(date(2020, 1, 1), date(2026, 1, 1))).on("day"),
    fb.Spline(6, period=timedelta(weeks=1)).on("day"),
    fb.Fourier(2, timedelta(days=365.25)).on("day") + fb.Fourier(1, 2.5).on("a"),
    fb.Categorical(drop_first=True, unseen="ignore").on("site", "code", "flag", "wait"),
    ((fb.Constant() + fb.Linear().on(1)) * fb.Spline(4).on(0)).on("b", "a"),
    generate.BASIS,
]
NUMBERS = "coef intercept stderr rss r2 dof rank sigma aic gcv condition n_rows n_dropped"


def through_a_file(value, path):
    value.save(path)
    return fb.load(path)


def copies(value, path):
    yield from (through_a_file(value, path), pickle.loads(pickle.dumps(value)))
    yield from (copy.copy(value), copy.deepcopy(value))


def rows(start, stop):
    return {name: column[start:stop] for name, column in TABLE.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.fb"


@pytest.mark.parametrize("basis", BASES, ids=repr)
@pytest.mark.parametrize("y", ["y", ["y", "z"]], ids=["one", "two"])
def test_a_model_comes_back_the_same(basis, y, path):
    model = fb.fit(basis, TABLE, y, sample_weight="w")
    for twin in copies(model, path):
        assert (twin.basis, twin.basis.names) == (model.basis, model.basis.names)
        np.testing.assert_equal((twin.alpha, twin.target_names), (model.alpha, model.target_names))
        assert str(twin.summary()) == str(model.summary())
        for name in NUMBERS.split():
            assert_allclose(getattr(twin, name), getattr(model, name), rtol=1e-13)
        reordered = dict(reversed(TABLE.items()))
        assert_array_equal(twin.predict(reordered), model.predict(TABLE))
        assert_allclose(twin.interval(TABLE), model.interval(TABLE), atol=1e-12)


@pytest.mark.parametrize("basis", BASES, ids=repr)
@pytest.mark.parametrize("n_rows", [0, 50])
def test_statistics_go_on_from_where_they_were(basis, n_rows, path):
    whole = fb.accumulate(basis, TABLE, ["y", "z"], sample_weight="w")
    statistics = fb.Statistics(whole.basis).update(rows(0, n_rows), ["y", "z"], "w")
    for twin in copies(statistics, path):
        twin.update(rows(n_rows, None), ["y", "z"], "w")
        assert_allclose(twin.solve(1).predict(TABLE), whole.solve(1).predict(TABLE), atol=1e-7)
        assert_allclose(twin.solve(1).log_likelihood, whole.solve(1).log_likelihood)
    assert statistics.n_rows == n_rows


def test_statistics_without_rows_or_columns_come_back(path):
    blank = through_a_file(fb.Statistics(fb.Polynomial(2)), path)
    dropped = through_a_file(blank.update([np.nan], [1], missing="drop"), path)
    assert (dropped.n_rows, dropped.n_dropped) == (0, 1)
    assert_allclose(dropped.update([0, 1, 2], [0, 1, 4]).solve().coef, [0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        ([1.0], [2.0], {}),
        ([7.0] * 5, [0.0] * 5, {"intercept": False}),
        ([0.0] * 5, [1.0] * 5, {"intercept": False}),
        (np.arange(9) * 1e-95, np.arange(9) ** 4 * 1e15, {}),
        (np.arange(9) + 1.7e9, np.ones((9, 1)), {"alpha": 2, "penalty": np.eye(3)}),
    ],
)
def test_degenerate_fits_are_not_taken_for_damage(X, y, options, path):
    statistics = through_a_file(fb.accumulate(fb.Polynomial(3), X, y), path)
    model = statistics.solve(**options)
    assert_array_equal(through_a_file(model, path).predict(X), model.predict(X))


def test_custom_functions_pickle_but_are_not_saved(path):
    model = fb.fit(fb.Custom(np.tanh).on("a"), TABLE, "y")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(TABLE), model.predict(TABLE))
    with pytest.raises(ValueError, match="holds no code"):
        model.save(path)
    assert not list(path.parent.iterdir())


def test_a_stream_resumes_in_a_new_process(path, rng):
    x = np.sort(rng.uniform(1.7e9, 1.8e9, 100_000))
    y, basis = np.sin(x / 1e7) + rng.normal(size=len(x)), fb.Polynomial(8)
    fb.Statistics(basis).update(x[:100], y[:100]).save(path)
    size = path.stat().st_size
    np.save(rest := path.with_name("rest.npy"), [x[100:], y[100:]])
    script = f"import fastbasis as fb, numpy; fb.load({str(path)!r})"
    script += f".update(*numpy.load({str(rest)!r})).save({str(path)!r})"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(fb.__file__).parents[1])
    expected = np.polynomial.Chebyshev.fit(x, y, 8)(x)
    assert_allclose(fb.load(path).solve().predict(x), expected, atol=1e-8)
    assert abs(path.stat().st_size - size) < 100  # only the digits of its counters


def places(value):
    """Each (container, key) of a document."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


ODD = [None, True, -1, 0, 1, 2, 10**6, 10**30, 1e308, np.nan, np.inf, "", "time", "Sum", [], {}]


def altered(value, rng):
    if isinstance(value, np.ndarray) and value.size and rng.random() < 0.8:
        one = value.astype(float).ravel()
        one[rng.randrange(len(one))] = rng.choice([np.nan, np.inf, -1, 0, 1e300, 10**6])
        reshaped = [value[:-1], value[..., :0], value[None], value.T, np.concatenate([value] * 2)]
        retyped = [value.astype(dtype) for dtype in ("f4", "i8", "u1", "?", "f8")]
        return rng.choice(
            [*reshaped, *retyped, *[one.reshape(value.shape).astype(value.dtype)] * 5]
        )
    if isinstance(value, list) and value and rng.random() < 0.7:
        return rng.choice([value[1:], value * 2, value[::-1], [value]])
    return rng.choice([*ODD, np.ones(2)])


def use(loaded):
    if isinstance(loaded, fb.Statistics):
        loaded = (loaded + loaded).update(TABLE, ["y", "z"], "w").solve(1)
    return loaded.predict(TABLE, True), loaded.gradient(TABLE), str(loaded.summary())


@pytest.mark.parametrize("kind", ["model", "statistics"])
def test_an_altered_document_is_refused_or_safe_to_use(kind, path):
    statistics = fb.accumulate(generate.BASIS, TABLE, ["y", "z"])
    (statistics.solve() if kind == "model" else statistics).save(path)
    original, rng, refused, n_trials = storage.read(path), random.Random(0), 0, 300
    for _ in range(n_trials):
        document = copy.deepcopy(original)
        everywhere = list(places(document))
        arrays = [(c, key) for c, key in everywhere if isinstance(c[key], np.ndarray)]
        outside = list(places(document | {"tally": document["tally"] | {"basis": None}}))
        container, key = rng.choice(rng.choice([everywhere, everywhere, arrays, outside]))
        with warnings.catch_warnings(action="ignore"):
            container[key] = altered(container[key], rng)
            if rng.random() < 0.05:
                del container[key]
            storage.write(path, document)
            try:
                loaded = fb.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
                refused += 1
            else:
                with suppress(ValueError):
                    use(loaded)
    assert refused > n_trials / 2


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("factor/upper", lambda upper: upper[:-1, :-1]),
        ("factor/upper", lambda upper: upper.T),
        ("factor/upper", lambda upper: upper.astype("f4")),
        ("factor/upper", lambda upper: upper * 0),
        ("factor/order", lambda order: order * 0),
        ("factor/order", lambda order: order * 1.0),
        ("frame/scale", lambda scale: scale * 0),
        ("frame/shift", lambda shift: shift * np.nan),
        ("frame", lambda frame: None),
        ("n_rows", lambda n_rows: 0),
        ("targets/n_columns", lambda n_columns: 10**12),
        ("basis/arguments/degree", lambda degree: 3),
        ("basis/schema", lambda schema: [None, ["number"] * 5000]),
        ("basis/type", lambda name: "Custom"),
    ],
)
def test_inconsistent_statistics_are_refused(field, change, path):
    fb.accumulate(fb.Polynomial(2), TABLE["a"], TABLE["y"]).save(path)
    document = storage.read(path)
    container, (*parents, key) = document["tally"], field.split("/")
    for parent in parents:
        container = container[parent]
    container[key] = change(container[key])
    storage.write(path, document)
    with pytest.raises(ValueError, match="damaged"):
        fb.load(path)


def test_the_arrays_mean_what_the_format_says(path):
    splines, weights = fb.Spline(3, degree=1, bounds=(0, 4)).on("b"), TABLE["w"]
    basis = splines * fb.Linear().on("a") + fb.Polynomial(2).on("a")
    fb.accumulate(basis, TABLE, "y", sample_weight="w").save(path)
    tally, model = storage.read(path)["tally"], fb.load(path).solve(1)
    frame, (upper, order, rhs, leftover) = tally["frame"], tally["factor"].values()
    z = (TABLE["a"][:, None] - frame["shift"][0]) / frame["scale"][0]
    working = np.hstack([z**0, z, z**2, splines(TABLE), z * splines(TABLE)])
    rows = np.c_[working[:, order], TABLE["y"] - frame["target_shift"]]
    upper = np.block([[upper, rhs], [np.zeros(len(upper)), np.sqrt(leftover)]])
    assert_allclose(upper.T @ upper, rows.T * weights @ rows, atol=1e-10)
    model.save(path)
    assert_allclose(
        working @ storage.read(path)["estimates"]["working"][:, 0], model.predict(TABLE)
    )
