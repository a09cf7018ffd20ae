"""Every pair of features works, or is refused with its reason.

A case takes one choice from each axis, and together the cases hold every pair of choices that is
not in `REFUSALS`. Each case is compared with the same fit from another source, and with the fits
that lack one of its options. It then goes through every operation and one of the dearer tools.
"""

import contextlib
import functools
import itertools
import pickle
import random
import re
from datetime import timedelta
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy.special import expit, xlogy

import fastbasis as fb
from fastbasis.cli import main
from fastbasis.gram.routes import forced

pytestmark = pytest.mark.filterwarnings("error")

N_ROWS = 240
INPUTS = ["x", "z", "g"]
EPOCH, UNIT = pd.Timestamp("2020-01-01"), timedelta(days=100)  # What 0 and 1 are, as dates.


def waves(rows):
    return np.sin(3 * rows)


BASES = {
    "Linear": fb.Linear().on(0, 1),
    "Polynomial": fb.Polynomial(3, family="legendre").on(0, 1),
    "Fourier": fb.Fourier(2, 1.5).on(0),
    "Sigmoid": fb.Sigmoid(4).on(0, 1),
    "Custom": fb.Custom(waves).on(0, 1),
    "Gaussian": fb.Gaussian(8).on(0, 1),
    "thin plate": fb.Radial("thin_plate", 10, 1.0).on(0, 1) + fb.Linear().on(0, 1),
    "growing": fb.Spline().on(0) + fb.Linear().on(1),
    "shape": fb.Spline(6, shape="increasing").on(0) + fb.Linear().on(1),
    "tensor": fb.Spline(3).on(0) * fb.Spline(3).on(1),
    "by level": fb.Spline(4).on(0) * fb.Categorical().on(2),
    "Random": fb.Spline(5).on(0) + fb.Random().on(2),
    "Surface": fb.Surface(30).on(0, 1),
    "sparse": fb.Spline(5).on(0) + fb.Linear().on(1) + fb.Random().on(2),  # By `forced`.
}
NOISES = {
    "gaussian": {},
    "binomial": {"family": "binomial"},
    "poisson": {"family": "poisson"},
    "negative_binomial": {"family": "negative_binomial"},
    "gamma": {"family": "gamma"},
    "student": {"family": "student"},
    "HC1": {"cov_type": "HC1"},
    "clusters": {"clusters": "cluster"},
    "ar1": {"ar1": "auto"},
}
SOLVERS = {
    "auto": {},
    "direct": {"solver": "direct"},
    "iterative": {"solver": "iterative"},
    "gcv": {"alpha": "gcv"},
    "least squares": {"alpha": 0},
    "ridge": {"alpha": 0.5},
    "smooth": {"alpha": 0.5, "penalty": "smooth"},
    "lasso": {"penalty": "lasso"},
    "no intercept": {"intercept": False},
}
EXTRAS = {
    "plain": {},
    "weights": {"sample_weight": "weight"},
    "offset": {"offset": "offset"},
    "by": {"by": "site"},
    "missing": {"missing": "drop"},
    "targets": {},
    "dates": {},
    "float32": {},
}
SOURCES = ["table", "array", "parquet", "csv", "dask", "stream"]
TOOLS = ["plot", "cross_validate", "estimator", "command line", "statistics"]
AXES = [list(BASES), list(NOISES), list(SOLVERS), list(EXTRAS), SOURCES, TOOLS]

FAMILIES = [name for name, options in NOISES.items() if "family" in options]
SANDWICHES = ["HC1", "clusters"]
OTHER_NOISES = list(NOISES)[1:]
ERROR_BARS = ["std", "interval", "terms_std", "contrast", "p_values", "sample", "grid"]

# Any choice on the left, with any choice in the middle, is refused in these words.
REFUSALS = [
    (["stream"], OTHER_NOISES, "can be read only once"),
    (["stream"], ["iterative"], "can be read only once"),
    (["targets"], OTHER_NOISES, "is for one target"),
    (["iterative"], [*OTHER_NOISES, "by"], "one model with independent Gaussian noise"),
    (["iterative"], ["shape"], "takes no lasso and no shape"),
    (["lasso"], ["shape"], "lasso"),
    (["lasso"], SANDWICHES + ERROR_BARS, "A lasso has no error bars"),
    (["by"], ["clusters"], "by= .* clusters="),
    (["Custom"], ["gradient"], "has no gradient"),
    (["Custom"], ["save"], "cannot be saved"),
]
# These pairs have no spelling, such as a function on the command line.
UNSPOKEN = [
    (["command line"], ["Custom"]),
    (["statistics"], [*OTHER_NOISES, "iterative", "offset", "by"]),
    (["cross_validate"], [*SANDWICHES, "ar1", "iterative", "by"]),
    (["estimator"], ["by"]),
]


class Case(NamedTuple):
    basis: str = "Random"
    noise: str = "gaussian"
    solver: str = "auto"
    extra: str = "plain"
    source: str = "table"
    tool: str = "plot"

    @property
    def options(self):
        return NOISES[self.noise] | SOLVERS[self.solver] | EXTRAS[self.extra]

    @property
    def targets(self):
        return ["y", "other"] if self.extra == "targets" else "y"

    @property
    def functions(self):
        if self.extra == "dates" and self.basis == "Fourier":
            return fb.Fourier(2, 1.5 * UNIT).on(0)
        if self.extra == "dates" and self.basis == "thin plate":
            return fb.Radial("thin_plate", 10, UNIT.total_seconds()).on(0, 1) + fb.Linear().on(0, 1)
        return BASES[self.basis]


def pairs_in(table):
    return {frozenset(pair): row for row in table for pair in itertools.product(*row[:2])}


REFUSED = pairs_in(REFUSALS)


def covering_cases():
    """Cases that hold every allowed pair. Each takes the choices that add the most new pairs."""
    barred, shuffler = REFUSED | pairs_in(UNSPOKEN), random.Random(0)
    axis_of = {choice: number for number, axis in enumerate(AXES) for choice in axis}
    pairs = [p for two in itertools.combinations(AXES, 2) for p in itertools.product(*two)]
    left = {frozenset(pair) for pair in pairs} - set(barred)
    for pair in pairs:
        if frozenset(pair) not in left:
            continue
        chosen = list(pair)
        for axis in (axis for axis in AXES if not set(axis) & set(pair)):
            joined = {new: {frozenset((new, old)) for old in chosen} for new in axis}
            allowed = [new for new in axis if not joined[new] & barred.keys()]
            shuffler.shuffle(allowed)
            chosen.append(max(allowed, key=lambda new, joined=joined: len(joined[new] & left)))
        left -= set(map(frozenset, itertools.combinations(chosen, 2)))
        yield Case(*sorted(chosen, key=axis_of.get))


# The data, and its sources


def table_of(case):
    rng = np.random.default_rng(1)
    x, z, offset, weight = rng.random((4, N_ROWS))
    level, site = rng.integers(3, size=N_ROWS), rng.choice(["north", "south"], N_ROWS)
    offset = offset * (case.extra == "offset")
    mean = 0.3 + np.tanh(5 * x - 2) + 0.5 * z + 0.3 * level - 0.4 * (site == "south") + offset
    errors = np.convolve(rng.normal(0, 0.2, N_ROWS + 2), [1, 0.7, 0.4], "valid")
    y = {
        "binomial": rng.binomial(4, expit(mean - 1)) / 4,
        "poisson": rng.poisson(np.exp(mean)),
        "negative_binomial": rng.poisson(np.exp(mean) * rng.gamma(3, 1 / 3, N_ROWS)),
        "gamma": np.exp(mean) * rng.gamma(8, 1 / 8, N_ROWS),
        "student": mean + 0.2 * rng.standard_t(3, N_ROWS),
    }.get(case.noise, mean + errors)
    table = pd.DataFrame({"x": x, "z": z, "g": level, "y": y.astype(float)})
    table = table.assign(other=z**2 + errors[::-1], site=site, offset=offset)
    table = table.assign(weight=np.floor(4 * weight), cluster=np.arange(N_ROWS) // 6)
    if case.extra == "missing":
        table.loc[[30, 100], "x"] = table.loc[[31, 200], "y"] = np.nan
    if case.extra == "dates":
        table[["x", "z"]] = table[["x", "z"]].apply(lambda own: (EPOCH + own * UNIT).dt.round("s"))
    if case.extra == "float32":  # These values have few digits, so that a CSV file holds them.
        table[["x", "z", "y"]] = (np.ceil(table[["x", "z", "y"]] * 64) / 64).astype(np.float32)
    return table[[*INPUTS, *np.ravel(case.targets), *columns_in(case.options).values()]]


def columns_in(options):
    return {k: v for k, v in options.items() if k in ("sample_weight", "offset", "by", "clusters")}


def given_as(source, table, targets, options, folder):
    """X, y and the options, for this kind of source."""
    if source == "array":
        X = table[INPUTS].to_numpy(object if table["x"].dtype.kind == "M" else table["x"].dtype)
        beside = {name: table[column].to_numpy() for name, column in columns_in(options).items()}
        return X, table[targets].to_numpy(), options | beside
    parts = [table.iloc[start : start + 100] for start in range(0, len(table), 100)]
    if source in ("parquet", "csv"):
        paths = [folder / f"part{number}.{source}" for number in range(len(parts))]
        for part, path in zip(parts, paths, strict=True):
            getattr(part, f"to_{source}")(path, index=False)
        return paths, targets, options
    if source == "dask":
        return dd.from_pandas(table, npartitions=2), targets, options
    return iter(parts) if source == "stream" else table, targets, options


class Trial:
    """A case's data, and its fit to a table. `model` is one group's, if there are groups."""

    def __init__(self, case, folder):
        self.case, self.folder, self.table = case, folder, table_of(case)
        self.fitted = self.fit(case.options)
        self.model, self.own = self.fitted, self.table
        if case.extra == "by":
            self.model, self.own = self.fitted["north"], self.table.query("site == 'north'")
        self.rows = self.table.iloc[:12]
        self.offset = {"offset": self.rows["offset"].to_numpy()} if case.extra == "offset" else {}
        self.X = self.rows[INPUTS]
        self.means = self.model.predict(self.X, **self.offset)
        self.at_no_offset = self.model.predict(self.X)
        assert np.isfinite(self.means).all()

    def fit(self, options, source="table"):
        X, y, options = self.given(options, source)
        return fb.fit(self.basis_for(source), X, y, **options)

    def given(self, options, source):
        return given_as(source, self.table, self.case.targets, options, self.folder)

    def basis_for(self, source):
        """Nothing can be learned from a stream, so it gets the resolved basis."""
        return self.fitted.basis if source == "stream" else self.case.functions

    def results(self, fitted):
        """The means and, where there are any, the deviations."""
        model = fitted["north"] if isinstance(fitted, fb.GroupedModel) else fitted
        if self.case.solver == "lasso":
            return model.predict(self.X, **self.offset)[None]
        return np.array(model.predict(self.X, return_std=True, **self.offset))

    def assert_same(self, other, tolerance=2e-3):
        is_sketched = "iterative" in self.case  # A sketch depends on how the rows are cut.
        close(self.results(other), self.results(self.fitted), 0.02 if is_sketched else tolerance)


def close(actual, expected, tolerance=1e-7):
    assert np.shape(actual) == np.shape(expected)
    scale = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, equal_nan=False)


def link(trial, means):
    if trial.case.noise == "binomial":
        return np.log(means / (1 - means))
    return np.log(means) if trial.case.noise in FAMILIES[1:4] else means


# The operations, which every case goes through


def std(trial):
    means, deviations = trial.model.predict(trial.X, return_std=True, **trial.offset)
    close(means, trial.means)
    assert np.all((deviations > 0) & (deviations < np.inf))


def interval(trial):
    low, high = trial.model.interval(trial.X, 0.9, "mean", **trial.offset)
    assert np.all((low < trial.means) & (trial.means < high) & np.isfinite(high - low))
    least, most = trial.model.interval(trial.X, 0.99, **trial.offset)
    assert np.all((least <= trial.means) & (trial.means <= most) & np.isfinite(most - least))


def terms(trial):
    total = trial.model.baseline + sum(trial.model.predict_terms(trial.X).values())
    close(total, link(trial, trial.at_no_offset), 1e-6)


def terms_std(trial):
    shares, deviations = trial.model.predict_terms(trial.X, return_std=True)
    for label, share in trial.model.predict_terms(trial.X).items():
        np.testing.assert_allclose(shares[label], share, 1e-6, 1e-7)
        assert np.all(deviations[label] >= 0)
        assert np.isfinite(deviations[label]).all() or has_excuse(trial)


def gradient(trial):
    is_date = trial.case.extra == "dates"
    x, step = trial.X["x"].astype("M8[us]" if is_date else float), 1e-5
    shift = step * UNIT if is_date else step
    up, down = (
        trial.model.predict(trial.X.assign(x=moved), **trial.offset)
        for moved in (x + shift, x - shift)
    )
    slopes = trial.model.gradient(trial.X, **trial.offset)[:, 0]
    slopes = slopes * (UNIT.total_seconds() if is_date else 1)
    np.testing.assert_allclose(slopes, (up - down) / (2 * step), 1e-3, 1e-3)


def contrast(trial):
    difference, low, high = trial.model.contrast(trial.X, trial.X.iloc[:3])
    expected = trial.at_no_offset - trial.at_no_offset[:3].mean(axis=0)
    np.testing.assert_allclose(difference, expected, 1e-6, 1e-7)
    assert np.all((low <= difference) & (difference <= high) & np.isfinite(high - low))


def own_rows(trial):
    """The rows that `model` was fitted to, as the case's kind of source."""
    options = {name: value for name, value in EXTRAS[trial.case.extra].items() if name != "by"}
    return given_as(trial.case.source, trial.own, trial.case.targets, options, trial.folder)


def score(trial):
    X, y, options = own_rows(trial)
    found = trial.model.score(X, y, **options)
    assert np.all(found <= 1)
    if not (trial.case.noise == "ar1" or trial.case.solver == "no intercept" or trial.offset):
        np.testing.assert_allclose(found, trial.model.r2, atol=1e-5)


def check(trial):
    X, y, options = own_rows(trial)
    assert not re.search(r"\bnan\b", str(trial.model.check(X, y, **options)))


def summary(trial):
    model = trial.model
    assert all(term.label in str(model.summary()) for term in model.terms)
    assert not re.search(r"\bnan\b", str(trial.fitted.summary())) or has_excuse(trial)
    for name in ("rss", "r2", "sigma", "dof", "aic", "bic", "gcv", "deviance", "log_likelihood"):
        assert np.isfinite(getattr(model, name)).all(), name


def has_excuse(trial):
    """Whether the summary explains a missing number, in a case where there must be one."""
    if trial.case.basis == "shape":
        return "does not allow for a shape" in str(trial.model.summary())
    return trial.case.solver == "least squares" and "not estimable" in str(trial.model.summary())


def p_values(trial):
    found = trial.model.term_pvalues
    assert list(found) == [term.label for term in trial.model.terms]
    assert all(np.all((p >= 0) & (p <= 1)) for p in found.values()) or has_excuse(trial)


def sample(trial):
    draws = trial.model.sample(trial.X, 400, seed=0, **trial.offset)
    low, high = trial.model.interval(trial.X, 0.8, "mean", **trial.offset)
    is_inside = (low[:, None] < draws) & (draws < high[:, None])
    assert 0.72 < is_inside.mean() < 0.88


def grid(trial):
    nodes = trial.model.grid(3).to_dataframe().reset_index()
    if "target" in nodes:
        nodes = nodes[nodes["target"] == "y"]
    X = nodes.assign(**{name: trial.X[name].iloc[0] for name in INPUTS if name not in nodes})
    means = trial.model.predict(X[INPUTS])
    close(nodes["mean"].to_numpy(), means.reshape(len(X), -1)[:, 0], 1e-6)
    assert not nodes["std"].isna().any()


def save(trial):
    trial.fitted.save(trial.folder / "model.fb")
    assert_twin(trial, fb.load(trial.folder / "model.fb"))


def pickling(trial):
    assert_twin(trial, pickle.loads(pickle.dumps(trial.fitted)))


def assert_twin(trial, twin):
    trial.assert_same(twin, 1e-12)
    assert str(twin.summary()) == str(trial.fitted.summary())


def new_rows(trial):
    """Predictions for the case's own kind of source, which holds the offsets and the groups."""
    roles = {k: v for k, v in trial.case.options.items() if k in ("offset", "by")}
    rows = trial.rows.drop(columns=trial.case.targets).assign(y=0.0)
    X, _, roles = given_as(trial.case.source, rows, "y", roles, trial.folder)
    is_own = trial.rows["site"] == "north" if "by" in roles else slice(None)
    close(np.asarray(trial.fitted.predict(X, **roles))[is_own], trial.means[is_own])


OPERATIONS = [
    *(std, interval, terms, terms_std, gradient, contrast, score, check, summary),
    *(p_values, sample, grid, save, pickling, new_rows),
]


# The tools, of which each case tries one


def plot(trial):
    plt.switch_backend("agg")
    axes = np.ravel(trial.fitted.plot(trial.table, trial.case.targets))
    assert all(ax.has_data() for ax in axes)
    plt.close("all")


def cross_validate(trial):
    """The held-out error is that of fitting each fold's other rows."""
    options = {k: v for k, v in trial.case.options.items() if k != "solver"}
    alpha, basis = options.pop("alpha", "auto"), trial.fitted.basis
    table = trial.table.assign(fold=np.arange(N_ROWS) % 2)
    X, y, given = given_as(trial.case.source, table, trial.case.targets, options, trial.folder)
    folds = table["fold"].to_numpy() if trial.case.source == "array" else "fold"
    result = fb.cross_validate(basis, X, y, alphas=[alpha], folds=folds, **given)
    trial.assert_same(result.model)
    total, weight = 0.0, 0.0
    for fold in (0, 1):
        held_out, rest = table[table["fold"] == fold].dropna(), table[table["fold"] != fold]
        model = fb.fit(basis, rest, trial.case.targets, alpha=alpha, **options)
        weights = held_out.get("weight", pd.Series(1.0, held_out.index)).to_numpy()
        y = held_out[trial.case.targets].to_numpy(float)
        total += np.mean(weights @ deviance(trial.case.noise, y, model.predict(held_out)))
        weight += weights.sum()
    is_exact = trial.case.noise not in ("negative_binomial", "student")
    assert np.isclose(result.mse[0], total / weight, 2e-3) if is_exact else result.mse[0] > 0


def deviance(noise, y, mean):
    if noise == "binomial":
        return 2 * (xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean)))
    if noise == "poisson":
        return 2 * (xlogy(y, y / mean) - y + mean)
    return 2 * (y / mean - 1 - np.log(y / mean)) if noise == "gamma" else np.square(y - mean)


def estimator(trial):
    options, table = trial.case.options, trial.table
    data = {name: table[options.pop(name)] for name in columns_in(options)}
    options["fit_intercept"] = options.pop("intercept", True)
    fitted = fb.BasisRegressor(trial.case.functions, **options)
    fitted.fit(table[INPUTS], table[trial.case.targets], **data)
    trial.assert_same(fitted.model_)
    close(fitted.predict(trial.X, **trial.offset), trial.means, 2e-3)


def command_line(trial):
    paths, targets, options = trial.given(trial.case.options, "parquet")
    saved, written = str(trial.folder / "cli.fb"), str(trial.folder / "cli.npy")
    flags = [] if options.pop("intercept", True) else ["--no-intercept"]
    for name, value in [*options.items(), *(("target", own) for own in np.ravel(targets))]:
        flags += ["--" + name.replace("sample_weight", "weights").replace("_", "-"), str(value)]
    basis = repr(trial.case.functions)
    assert main(["fit", *map(str, paths), "--basis", basis, "-o", saved, *flags]) == 0
    trial.assert_same(fb.load(saved))
    assert main(["predict", saved, str(paths[0]), "-o", written]) == 0
    expected = trial.fitted.predict(trial.rows)
    close(np.load(written)[: len(expected)].reshape(expected.shape), expected, 2e-3)


def statistics(trial):
    """Two halves are merged. Forgetting all rows alike leaves a chosen fit as it is."""
    options = {k: v for k, v in trial.case.options.items() if k != "solver"}
    reading = {name: options.pop(name) for name in ("sample_weight", "missing") if name in options}
    first, second = (
        fb.Statistics(trial.fitted.basis).update(half, trial.case.targets, **reading)
        for half in (trial.table.iloc[:90], trial.table.iloc[90:])
    )
    trial.assert_same((first + second).solve(**options))
    faded = (0.5 * first + second).solve(**options)
    assert not np.allclose(faded.predict(trial.X), trial.means, 1e-6)


TOOL_TESTS = dict(
    zip(TOOLS, (plot, cross_validate, estimator, command_line, statistics), strict=True)
)


# The tests


@contextlib.contextmanager
def setting_of(case):
    route = forced("sparse state" if case.basis == "sparse" else None)
    with route, dask.config.set(scheduler="synchronous"):
        yield


def expectation(case, operation):
    rows = [REFUSED.get(frozenset((choice, operation.__name__))) for choice in case]
    words = "|".join(row[2] for row in rows if row)
    return (
        pytest.raises((ValueError, TypeError), match=words) if words else contextlib.nullcontext()
    )


def other_source(trial):
    case = trial.case
    if case.source != "table":
        trial.assert_same(trial.fit(case.options, case.source))


def groups_stand_alone(trial):
    if trial.case.extra == "by":
        options = {name: value for name, value in trial.case.options.items() if name != "by"}
        trial.assert_same(fb.fit(trial.fitted.basis, trial.own, "y", **options))


def options_matter(trial):
    """Without any one of its options the fit is another, but for the solver, which is the same."""
    case, found = trial.case, trial.results(trial.fitted)
    is_flexible = any(term.is_flexible for term in trial.model.terms)
    is_bent = is_flexible and np.min(trial.model.dof) > 3.5
    for table, choice in ((NOISES, case.noise), (SOLVERS, case.solver), (EXTRAS, case.extra)):
        if not table[choice] or choice == "missing":
            continue
        others = {name: own for name, own in case.options.items() if name not in table[choice]}
        without = fb.fit(trial.fitted.basis, trial.table, case.targets, **others)
        if choice in ("direct", "iterative"):
            close(trial.results(without)[0], found[0], 1e-2)
            assert ("iterative" in trial.model.route) == (choice == "iterative")
        elif choice == "no intercept":
            assert np.all(trial.model.intercept == 0)
        elif choice == "smooth" and not is_flexible:
            assert not np.any(trial.model.alpha or 0)  # The model says that nothing is penalised.
        elif choice in ("gcv", "least squares", "lasso") and not is_bent:
            continue  # The default may then be least squares too.
        else:
            assert not np.allclose(trial.results(without), found, 1e-9, 0), choice


@pytest.mark.parametrize("case", list(covering_cases()), ids=", ".join)
def test_features_work_together(case, tmp_path):
    with setting_of(case):
        trial = Trial(case, tmp_path)
        for operation in (
            other_source,
            groups_stand_alone,
            options_matter,
            *OPERATIONS,
            TOOL_TESTS[case.tool],
        ):
            with expectation(case, operation):
                operation(trial)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("noise", [*SANDWICHES, "ar1"])
def test_a_family_takes_sandwich_errors_but_no_ar1(family, noise):
    table = table_of(Case(noise=family)).assign(cluster=np.arange(N_ROWS) // 6)
    fit = functools.partial(fb.fit, BASES["Linear"], table, "y", family=family)
    if noise == "ar1":
        with pytest.raises(ValueError, match="is for Gaussian noise"):
            fit(**NOISES[noise])
        return
    plain, robust = fit(), fit(**NOISES[noise])
    close(robust.coef, plain.coef, 1e-5)
    assert np.all((abs(np.log(robust.stderr / plain.stderr)) > 1e-4) & (robust.stderr < np.inf))


def test_rows_of_weight_zero_play_no_part_in_growing_under_ar1():
    table = table_of(Case(extra="weights"))
    whole, used = (
        fb.fit(BASES["growing"], own, "y", sample_weight="weight", ar1=0.5)
        for own in (table, table[table["weight"] > 0])
    )
    close(whole.predict(table), used.predict(table))


def refused_fits():
    field_of = {
        choice: name for name, axis in zip(Case._fields, AXES, strict=True) for choice in axis
    }
    for *sides, words in REFUSALS:
        for pair in itertools.product(*sides):
            if all(choice in field_of for choice in pair):
                case = Case(**{field_of[choice]: choice for choice in pair})
                yield pytest.param(case, words, id=", ".join(pair))


@pytest.mark.parametrize(("case", "words"), list(refused_fits()))
def test_a_refusal_gives_its_reason(case, words, tmp_path):
    table = table_of(case)
    X, y, options = given_as(case.source, table, case.targets, case.options, tmp_path)
    with pytest.raises((ValueError, TypeError), match=words):
        fb.fit(case.functions.resolve(table[INPUTS]), X, y, **options)
