"""What holds for every basis in the table."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from tests.bases.table import CASES, NEW, TRAIN, random_case

_noise = np.random.default_rng(4)
Y = np.sin(2 * TRAIN[:, 0]) * TRAIN[:, 1] + 0.3 * TRAIN[:, 3] + _noise.normal(0, 0.1, len(TRAIN))
WEIGHTS = _noise.uniform(0.5, 2, len(TRAIN))
ALPHA = 0.1

EVERY = CASES | {f"random {seed}": random_case(np.random.default_rng(seed)) for seed in range(12)}


@pytest.fixture(scope="module", params=EVERY)
def case(request):
    return EVERY[request.param]


@pytest.fixture(scope="module")
def resolved(case):
    return case.basis.resolve(TRAIN)


@pytest.fixture(scope="module")
def model(resolved):
    return fb.fit(resolved, TRAIN, Y, sample_weight=WEIGHTS, alpha=ALPHA)


def assert_close(actual, expected, tolerance):
    scale = max(1, np.abs(expected).max(initial=0))
    assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)


def test_values_match_the_formula(case, resolved):
    for X in (TRAIN, NEW, NEW[:1]):
        assert_close(resolved(X), case.formula(X, TRAIN), 1e-13)
    assert resolved(NEW[:0]).shape == (0, resolved.n_functions)


def test_each_function_has_a_name(resolved):
    assert (
        len(resolved.names)
        == len(set(resolved.names))
        == resolved.n_functions
        == resolved(NEW).shape[1]
    )
    assert all(isinstance(name, str) and name for name in resolved.names)


@pytest.mark.parametrize("order", ["C", "F"])
def test_out_is_filled_and_returned(resolved, order):
    out = np.full((len(NEW), resolved.n_functions), np.nan, order=order)
    assert resolved(NEW, out=out) is out
    assert_array_equal(out, resolved(NEW))


def test_a_missing_row_is_nan_and_spoils_no_other(resolved):
    X = NEW.copy()
    X[[5, -1]] = np.nan
    values = resolved(X)
    assert_array_equal(
        np.delete(values, [5, -1], axis=0), np.delete(resolved(NEW), [5, -1], axis=0)
    )
    if any(family.n_inputs for family in resolved.families()):
        assert np.isnan(values[[5, -1]]).all()


def test_copies_are_equal_and_hash_alike(case, resolved):
    for basis in (case.basis, resolved):
        for twin in (pickle.loads(pickle.dumps(basis)), copy.deepcopy(basis)):
            assert (twin, hash(twin), repr(twin)) == (basis, hash(basis), repr(basis))
    assert_array_equal(pickle.loads(pickle.dumps(resolved))(NEW), resolved(NEW))
    assert case.basis.replace() == case.basis


def test_different_bases_are_unequal():
    assert len({case.basis for case in CASES.values()}) == len(CASES)


def test_repr_rebuilds_a_basis_that_has_no_long_array(case):
    text = repr(case.basis)
    if "values>" in text or "Custom" in text:
        assert len(text) < 200
    else:
        assert eval(text, vars(fb).copy()) == case.basis


def test_nothing_can_be_changed(resolved):
    for basis in (resolved, *pickle.loads(pickle.dumps(resolved)).families()):
        for name, value in basis.arguments.items():
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(basis, name, value)
            with pytest.raises(AttributeError, match="cannot be changed"):
                delattr(basis, name)
            items = value if isinstance(value, tuple) else [value]
            assert not any(item.flags.writeable for item in items if isinstance(item, np.ndarray))


def test_resolve_is_deterministic_and_final(case, resolved, model):
    assert case.basis.resolve(TRAIN.copy()) == resolved == model.basis
    fitted = fb.fit(case.basis, TRAIN, Y, sample_weight=WEIGHTS, alpha=ALPHA)
    assert case.basis.resolve(TRAIN, WEIGHTS, y=Y) == fitted.basis
    assert resolved.resolve(NEW) == resolved


def test_resolve_passes_over_rows_of_weight_0(case, resolved):
    X = np.insert(TRAIN, [0, 300, 300, len(TRAIN)], [[-99], [77], [np.nan], [1e9]], axis=0)
    weights = np.insert(WEIGHTS, [0, 300, 300, len(TRAIN)], 0)
    assert case.basis.resolve(X, weights) == resolved


def test_a_table_is_matched_by_name(case, resolved):
    train, new = (pd.DataFrame(X, columns=list("abcde")) for X in (TRAIN, NEW))
    named, shuffled = case.basis.resolve(train), new[list("ecadb")].assign(note="text")
    expected = resolved(NEW)
    assert_array_equal(named(shuffled), expected)
    assert_array_equal(named(NEW), expected)
    assert_close((fb.Linear().on("b") * named)(shuffled), NEW[:, [1]] * expected, 1e-15)


def test_a_resolved_basis_keeps_its_functions_in_a_new_expression(resolved):
    larger = (resolved + fb.Spline(3).on(0)).resolve(NEW)
    assert_array_equal(larger(NEW)[:, : resolved.n_functions], resolved(NEW))


def test_the_fit_is_the_ridge_solution(case, model):
    design = np.column_stack([np.ones(len(Y)), case.formula(TRAIN, TRAIN)])
    roots, penalty = np.sqrt(WEIGHTS), np.sqrt(ALPHA) * np.eye(design.shape[1])[1:]
    stacked = np.vstack([design * roots[:, None], penalty])
    expected = np.linalg.lstsq(stacked, np.pad(Y * roots, (0, len(penalty))))[0]
    assert_close(np.append(model.intercept, model.coef), expected, 1e-8)
    assert_close(model.predict(NEW), expected[0] + case.formula(NEW, TRAIN) @ expected[1:], 1e-8)


def test_sorted_streams_merge_into_the_same_fit(resolved, model):
    shards = [fb.Statistics(resolved) for _ in range(2)]
    for index, some in enumerate(np.split(np.argsort(TRAIN[:, 1]), [1, 8, 250, 600])):
        shards[index // 3].update(TRAIN[some], Y[some], WEIGHTS[some])
    merged, design = shards[1] + shards[0], resolved(TRAIN)
    assert_close(merged.solve(ALPHA).predict(NEW), model.predict(NEW), 1e-8)
    assert_close(merged.gram, design.T * WEIGHTS @ design, 1e-11)
    assert_close(merged.rhs, design.T @ (WEIGHTS * Y), 1e-11)


def test_the_default_fit_is_no_worse_than_the_mean(case):
    assert -1e-9 <= fb.fit(case.basis, TRAIN, Y).r2 < 1


def test_terms_share_out_the_mean(model):
    shares, design = model.predict_terms(NEW), model.basis(NEW)
    assert_close(sum(shares.values()) + model.intercept, model.predict(NEW), 1e-9)
    for term in model.terms:
        assert_close(shares[term.label], design[:, term.places] @ model.coef[term.places], 1e-9)


def test_the_gradient_matches_finite_differences(model):
    if "Custom" in repr(model.basis):
        with pytest.raises(ValueError, match="no gradient"):
            model.gradient(NEW)
        return
    steps = 1e-6 * np.eye(5)[:3]
    slopes = [(model.predict(NEW + step) - model.predict(NEW - step)) / 2e-6 for step in steps]
    gradient = model.gradient(NEW)
    assert gradient.shape == NEW.shape
    assert_close(gradient[:, :3], np.transpose(slopes), 1e-6)
    assert not gradient[:, 4].any()


def test_a_new_expression_compiles_nothing():
    def use(basis):
        fitted = fb.fit(basis, TRAIN, Y, alpha=ALPHA)
        return fitted.basis(NEW), fitted.predict(NEW), fitted.gradient(NEW)

    spline, bump, wave = fb.Spline(4).on(0), fb.Gaussian(3).on(1), fb.Fourier(1, 2).on(2)
    use(spline * wave + fb.Categorical().on(3) * spline + bump + fb.Polynomial(2).on(0, 1))
    with event.install_recorder("numba:compiler_lock") as recorder:
        use((bump + fb.Polynomial(2).on(2)) * wave + fb.Spline(5, 2).on(1) * spline)
    assert not recorder.buffer
