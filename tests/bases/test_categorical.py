from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

LEVELS = {
    "text": (np.array(["a", "b", "é"]), ["a", "b", "é"]),
    "objects": (np.array(["10", "9", "b"], object), ["10", "9", "b"]),
    "bytes": (np.array([b"a", b"b", b"c"]), ["a", "b", "c"]),
    "integers": (np.array([-3, 9, 10], np.int8), ["-3", "9", "10"]),
    "long integers": (2**60 + np.arange(3), [str(2**60 + n) for n in range(3)]),
    "hashes": (np.array([1, 2**64 - 2, 2**64 - 1], np.uint64), [1, 2**64 - 2, 2**64 - 1]),
    "floats": (np.array([-0.5, 0.1, 1e30]), ["-0.5", "0.1", "1e+30"]),
    "singles": (np.array([0.1, 0.25, 3], np.float32), ["0.10000000149011612", "0.25", "3.0"]),
    "booleans": (np.array([False, True]), ["False", "True"]),
    "dates": (np.array(["1969-07-20", "2024-02-29"], "M8[D]"), ["1969-07-20", "2024-02-29"]),
    "durations": (np.array([1, 2], "m8[m]"), ["60.0", "120.0"]),
}


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("kind", LEVELS)
def test_labels_of_any_type_get_indicators(kind, is_given, rng):
    levels, spelled = LEVELS[kind]
    codes = rng.integers(len(levels), size=50)
    basis = fb.Categorical(levels[::-1] if is_given else None).resolve(levels[codes])
    step = -1 if is_given else 1
    assert_array_equal(basis(levels[codes]), np.eye(len(levels))[codes, ::step])
    assert basis.names == [f"x0={level}" for level in spelled[::step]]


def test_levels_may_be_pythons_dates_and_durations():
    assert fb.Categorical([date(2024, 2, 29)])(LEVELS["dates"][0][1:]) == 1
    assert fb.Categorical([timedelta(minutes=1)])(LEVELS["durations"][0][:1]) == 1


def test_unused_categories_are_not_levels():
    table = pd.DataFrame({"kind": pd.Categorical(["z", "a", None], ["z", "m", "a"])})
    basis = fb.Categorical().resolve(table)
    assert basis.levels == ("a", "z")
    assert_array_equal(basis(table), [[0, 1], [1, 0], [np.nan, np.nan]])


def test_each_input_has_its_own_levels():
    table = pd.DataFrame({"size": [10, 9], "day": LEVELS["dates"][0], "kind": ["b", "b"]})
    names = ["size=9", "size=10", "day=1969-07-20", "day=2024-02-29", "kind=b"]
    assert fb.Categorical().resolve(table).names == names


def test_an_unseen_label_is_named_or_gives_zeros():
    with pytest.raises(ValueError, match=r"'c' in column 0 .* unseen=\"ignore\""):
        fb.Categorical(["a", "b"])(["a", "c"])
    assert_array_equal(fb.Categorical(["a", "b"], unseen="ignore")(["c", "b"]), [[0, 0], [0, 1]])


def test_labels_of_rows_that_are_not_used_do_no_harm():
    labels, y, weights = ["a", "x", "b", "y"], [1, 2, 3, np.nan], [1, 0, 1, 1]
    for levels in (None, ["a", "b"]):
        model = fb.fit(fb.Categorical(levels), labels, y, sample_weight=weights, missing="drop")
        assert model.basis.levels == ("a", "b")
        assert_allclose(model.predict(["a", "b"]), [1, 3])


def test_many_levels_give_the_group_means(rng):
    labels, y = rng.integers(500, size=20_000), rng.normal(size=20_000)
    means = np.bincount(labels, y) / np.bincount(labels)
    assert_allclose(fb.fit(fb.Categorical(), labels, y).predict(np.arange(500)), means, atol=1e-12)
