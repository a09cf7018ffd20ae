"""Files, from `fit` to `predict`."""

import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

WRITERS = {
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=70),
    "csv": lambda table, path: table.to_csv(path, index=False),
    "npy": lambda table, path: np.save(path, table.to_records(False, {"site": "U1"})),
}


@pytest.fixture
def table(rng):
    x = np.sort(rng.uniform(size=600))
    return pd.DataFrame({
        "x": x,
        "day": np.datetime64("2024-01-01") + rng.integers(400, size=600).astype("m8[D]"),
        "site": np.array(list("nsew"))[(4 * x).astype(int)],
        "w": rng.uniform(1, 2, 600),
        "y": np.sin(5 * x) + rng.normal(0, 0.1, 600),
    })  # fmt: skip


@pytest.mark.parametrize("suffix", WRITERS)
def test_files_give_the_fit_of_their_rows(table, tmp_path, monkeypatch, suffix):
    basis = fb.Gaussian(8).on("x", "day") + fb.Categorical().on("site")
    expected = fb.fit(basis, table, "y", sample_weight="w", alpha=0.1)
    for number, rows in {1: table[:250], 2: table[:0], 10: table.iloc[250:, ::-1]}.items():
        WRITERS[suffix](rows, tmp_path / f"part{number}.{suffix}")
    monkeypatch.setattr("fastbasis.sources.chunk.CHUNK_BYTES", 4000)
    for files in (tmp_path, f"{tmp_path}/*.{suffix}"):
        model = fb.fit(basis, files, "y", sample_weight="w", alpha=0.1)
        assert model.basis == expected.basis
        assert_allclose(model.predict(files, True), expected.predict(table, True), atol=1e-9)
        assert_allclose(model.score(files, "y", "w"), expected.r2)


def test_labels_are_matched_across_dictionaries(tmp_path):
    means = {"a": 1.0, "b": 2.0, "c": 4.0}
    for levels in (["a", "b"], ["c", "b", "a"]):
        rows = {"site": pd.Categorical(levels, levels), "y": [means[level] for level in levels]}
        pd.DataFrame(rows).to_parquet(tmp_path / f"{len(levels)}.parquet")
    assert_allclose(fb.fit(fb.Categorical(), tmp_path, "y", intercept=False).coef, [1, 2, 4])


def test_a_label_is_the_same_however_its_accent_is_stored(tmp_path):
    (path := tmp_path / "towns.csv").write_bytes("at,y\nZu\u0308rich,1\nZürich,3\n".encode())
    assert_allclose(fb.fit(fb.Categorical(), path, "y", intercept=False).coef, [2])


def test_a_late_fraction_among_integers_is_kept(tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("x,y\n" + "1,2\n0,0\n" * 50_000 + "1.5,3\n")
    assert_allclose(fb.fit(fb.Linear(), path, "y").predict(path)[-2:], [0, 3], atol=1e-10)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffx,y\r\n0.5,2\r\n1.5,4\r\n",
        "x;y\n0,5;2\n1,5;4\n",
        "Levels in May\n\nx,y\n0.5,2\n\n,\n1.5,4\n\n",
    ],
)
def test_a_spreadsheets_csv_gives_the_clean_fit(tmp_path, text):
    (path := tmp_path / "saved.csv").write_bytes(text.encode())
    model = fb.fit(fb.Linear(), path, "y")
    assert_allclose([model.n_rows, model.intercept, *model.coef], [2, 1, 2])


def test_a_file_without_a_header_takes_names(tmp_path):
    (path := tmp_path / "bare.csv").write_text("2,0.5\n4,1.5\n")
    assert_allclose(fb.fit(fb.Linear(), fb.CSV(path, names=["y", "x"]), "y").coef, [2])
    with pytest.raises(ValueError, match="no header"):
        fb.CSV(path, names=["y", "x"], header=True)


def test_a_bad_row_names_its_file_and_stops_the_reader(table, tmp_path):
    table.to_parquet(tmp_path / "a.parquet")
    table.assign(x=table.x.mask(table.index == 33)).to_parquet(tmp_path / "b.parquet")
    table.to_parquet(tmp_path / "c.parquet")
    statistics = fb.Statistics(fb.Linear().on("x"))
    with pytest.raises(ValueError, match=r"row 33 of .*b.parquet' \(row 633 overall\), column 'x'"):
        statistics.update(tmp_path, "y")
    assert statistics.n_rows == 0
    assert not [thread for thread in threading.enumerate() if "fastbasis-reader" in thread.name]


def test_the_wine_file_works_as_published(data_dir):
    path = data_dir / "winequality-red.csv"
    values = np.loadtxt(path, delimiter=";", skiprows=1)
    expected = np.linalg.lstsq(np.c_[np.ones(len(values)), values[:, :-1]], values[:, -1])[0]
    model = fb.fit(fb.Linear(), path, "quality")
    assert model.basis.names[0] == "fixed acidity"
    assert_allclose([model.intercept, *model.coef], expected, rtol=1e-8)


def test_the_co2_file_works_as_published(data_dir):
    path = data_dir / "co2_mm_mlo.csv"
    published = pd.read_csv(path, comment="#")
    years, level = published["decimal date"], published["average"]
    model = fb.fit(fb.Polynomial(3).on("decimal date"), path, "average")
    assert_allclose(model.predict(path), np.polynomial.Polynomial.fit(years, level, 3)(years))


@pytest.mark.parametrize("cell", ["45306", "45306.75", "2024", "20240115"])
def test_a_spreadsheets_day_counts_do_not_pass_for_seconds(table, tmp_path, cell):
    model = fb.fit(fb.Linear().on("day"), table, "y")
    (path := tmp_path / "new.csv").write_text(f"day\n{cell}\n")
    with pytest.raises(ValueError, match="holds plain numbers, but it held dates"):
        model.predict(path)
    path.write_text("day\n1705276800\n")
    assert model.predict(path) == model.predict({"day": [np.datetime64("2024-01-15")]})
