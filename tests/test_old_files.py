"""Files that each release wrote still give the predictions and error bars that they gave."""

import json

import pytest
from fixtures import generate
from numpy.testing import assert_allclose

import fastbasis as fb


def saved(kind):
    paths = sorted(generate.FOLDER.glob(f"format_*/*.{kind}.fb"))
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.name}")


def record_of(path):
    return json.loads(path.with_suffix("").with_suffix(".json").read_text())


@saved("model")
def test_a_saved_model_gives_what_it_gave_also_when_saved_again(path, tmp_path):
    fb.load(path).save(tmp_path / "again.fb")
    for model in fb.load(path), fb.load(tmp_path / "again.fb"):
        found = generate.results(model)
        for name, expected in record_of(path)["model"].items():
            assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)
        assert "rows" in str(model.summary())


@saved("statistics")
def test_saved_statistics_take_more_rows_and_give_what_they_gave(path):
    record = record_of(path)
    found = generate.resumed(fb.load(path), record["targets"])
    assert_allclose(found, record["statistics"], rtol=1e-6, atol=1e-8)
