import csv
import io
import os
import shlex
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.cli import main
from fastbasis.cli.arguments import build_parser

BASIS = fb.Spline(6).on("x") + fb.Categorical().on("site")
FIT = """fit data.csv --target y --basis 'Spline(6).on("x") + Categorical().on("site")'"""
ROOT = str(Path(fb.__file__).parents[1])


@pytest.fixture
def table(tmp_path, monkeypatch, rng):
    """Also saved as data.csv in the working directory, beside its model.fb."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ROOT)
    x = rng.uniform(0, 3, 300)
    table = pd.DataFrame({
        "x": x,
        "site": rng.choice(["a", "b, c"], 300),
        "w": rng.uniform(1, 2, 300),
        "y": np.sin(x) + rng.normal(0, 0.1, 300),
    })  # fmt: skip
    table.to_csv("data.csv", index=False)
    fb.fit(BASIS, table, "y").save("model.fb")
    return table


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == status, err
        if status:
            assert out == "" and err.count("\n") == 1 and err.startswith("fastbasis: error: ")
        return err if status else out

    return run


def read_csv(name, delimiter=","):
    return np.loadtxt(name, delimiter=delimiter, skiprows=1)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--alpha 0.5 --no-intercept", {"alpha": 0.5, "intercept": False}),
        ("--alpha gcv --penalty ridge --threads 1", {"alpha": "gcv", "penalty": "ridge"}),
        ("--weights w", {"sample_weight": "w"}),
    ],
)
def test_fit_is_the_librarys(table, run, flags, options):
    printed = run(f"{FIT} {flags} --output out.fb")
    model = fb.load("out.fb")
    assert_allclose(model.predict(table), fb.fit(BASIS, table, "y", **options).predict(table))
    assert printed == run("show out.fb") == f"{model.summary()}\n"


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", read_csv),
        ("out.csv.gz", read_csv),
        ("out.csv.bz2", read_csv),
        ("out.tsv.xz", lambda name: read_csv(name, "\t")),
        ("out.TSV", lambda name: read_csv(name, "\t")),
        ("out.parquet", pd.read_parquet),
        ("out.npy", np.load),
    ],
)
def test_predictions_keep_every_row_and_digit(table, run, monkeypatch, name, read):
    monkeypatch.setattr("fastbasis.sources.chunk.CHUNK_BYTES", 800)
    table.loc[[0, 150], "x"] = np.nan
    table[:100].to_csv("part2.csv", index=False)
    table.iloc[100:, ::-1].to_parquet("part10.parquet")
    assert run(f"predict model.fb 'part*' --std --weights w --output {name}") == ""
    expected = fb.load("model.fb").predict(table, return_std=True, sample_weight="w")
    assert_array_equal(read(name), np.column_stack(expected))


def test_predictions_are_printed_by_default(table, run):
    Path("new.csv").write_text("x,site\n1,a\n,a\n")
    header, first, second = run("predict model.fb new.csv").splitlines()
    assert (header, second) == ("prediction", "nan")
    assert float(first) == fb.load("model.fb").predict({"x": [1], "site": ["a"]})[0]
    Path("new.csv").write_text("x,site\n")
    assert run("predict model.fb new.csv --std") == "prediction,std\n"


def test_names_of_targets_stay_text(table, run):
    names = ["=1+1", 'a,"b"\r@c']
    table.rename(columns={"y": names[0], "w": names[1]}).to_parquet("data.parquet")
    targets = shlex.join(f"--target={name}" for name in names)
    run(f"fit data.parquet {targets} --basis 'Linear().on(\"x\")' -o out.fb")
    header, *rows = csv.reader(io.StringIO(run("predict out.fb data.parquet --std"), newline=""))
    assert header == [f"{kind}_{name}" for kind in ("prediction", "std") for name in names]
    assert_array_equal(np.array(rows, float), np.hstack(fb.load("out.fb").predict(table, True)))


def test_arrays_and_files_without_a_header(table, run):
    np.save("X.npy", table[["x", "w"]])
    np.save("y.npy", 1 + 2 * table.x - table.w)
    np.savetxt("plain.dat", np.column_stack([np.load("X.npy"), np.load("y.npy")]))
    for data in ("X.npy --target y.npy", "plain.dat --names a,b,c --target c"):
        run(f"fit {data} --basis 'Linear()' -o out.fb")
        assert_allclose(fb.load("out.fb").coef, [2, -1])
        run("predict out.fb X.npy -o out.npy")
        assert_allclose(np.load("out.npy"), np.load("y.npy"), atol=1e-12)


@pytest.mark.parametrize("data", ["rows.csv --no-header", "rows.npy"])
@pytest.mark.parametrize("target", [0, 1, 3])
def test_a_column_without_a_name_goes_by_its_position(table, run, rng, data, target):
    X = rng.random((20, 3))
    y = X @ [1, 2, 3]
    np.savetxt("inputs.csv", X, delimiter=",")
    np.savetxt("rows.csv", rows := np.insert(X, target, y, axis=1), delimiter=",")
    np.save("rows.npy", rows)
    run(f"fit {data} --target {target} --basis 'Linear()' -o out.fb")
    assert_allclose(fb.load("out.fb").coef, [1, 2, 3])
    for new in (data, "inputs.csv --no-header"):
        run(f"predict out.fb {new} -o out.npy")
        assert_allclose(np.load("out.npy"), y)
    assert "has '0', '1', '2', '3'" in run(f"fit {data} --target 4 --basis 'Linear()'", 1)


def test_groups_have_intervals_too(table, run):
    run("""fit data.csv --target y --by site --basis 'Linear().on("x")' -o out.fb""")
    run("predict out.fb data.csv --interval 0.9 -o out.npy")
    assert_allclose(np.load("out.npy").T[1:], fb.load("out.fb").interval(table, level=0.9))


def test_key_value_folders_are_columns(table, run):
    table[table.site == "a"].to_parquet("parts", partition_cols=["site"])
    run("predict model.fb parts -o out.npy")
    assert_allclose(np.load("out.npy"), fb.load("model.fb").predict(table[table.site == "a"]))


def test_csv_options_and_dates(table, run):
    rows = "".join(f"{day:02}/02/2024;{day}.000,5\n" for day in range(1, 11))
    Path("days.csv").write_text(f"día;y\n{rows}11/02/2024;?\n", encoding="cp1252")
    line = "fit days.csv --target y --basis 'Linear() + Fourier(1, timedelta(weeks=1))' -o out.fb"
    for flags in (
        "--encoding cp1252",
        "--date-format %d/%m/%Y",
        "--missing-values ? --thousands . --decimal ,",
        "--missing drop",
    ):
        assert flags.split()[0] in run(line, 1)
        line += f" {flags}"
    run(line)
    model = fb.load("out.fb")
    assert model.basis.parts[1].period == timedelta(weeks=1).total_seconds()
    assert_allclose(model.predict([np.datetime64("2024-02-20")]), 20_000.5)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("fit data.csv --target y", 2, "--basis"),
        (f"{FIT} --alpha much", 2, "auto, gcv or a number"),
        (f"{FIT} --alpha=-1 -o old.csv", 1, "alpha"),
        (f"{FIT} --threads 0 -o old.csv", 1, "threads"),
        (f"{FIT} --target Y2 -o old.csv", 1, "no column 'Y2'"),
        (f"{FIT} --names a,b -o old.csv", 1, "4 columns, but 2 names"),
        (f"{FIT} -o nowhere/model.fb", 1, "'nowhere/model.fb': No such file"),
        (f"{FIT} -o data.csv", 1, "also an input"),
        ("fit none.csv --target y --basis 'Linear()'", 1, "No data file matches 'none.csv'"),
        ("fit data.csv --target y --basis 'Linear('", 1, "cannot be read"),
        ("predict data.csv data.csv", 1, "is data, not a model"),
        ("predict none.fb data.csv", 1, "No such file"),
        ("predict statistics.fb data.csv", 1, "holds statistics"),
        ("predict model.fb data.csv -o out.xlsx", 1, ".parquet"),
        ("predict model.fb data.csv -o ./data.csv", 1, "also an input"),
        ("predict model.fb data.csv bad.csv", 1, "label 'z'"),
        ("predict model.fb data.csv bad.csv -o old.csv", 1, "label 'z'"),
        ("predict model.fb data.csv bad.csv -o new.parquet", 1, "label 'z'"),
        ("show model.fb --plot new.xyz", 1, "xyz"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(table, run, line, status, message):
    Path("old.csv").write_text("old")
    Path("bad.csv").write_text("x,site\n1,z\n")
    fb.Statistics(fb.Linear()).save("statistics.fb")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, status)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_narrow_encoding_does_not_fail_the_run(table, run, monkeypatch):
    table.assign(site="東京").to_csv("data.csv", index=False)
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    run(FIT)
    assert rb"\u6771\u4eac" in stdout.buffer.getvalue()


def test_a_missing_extra_is_named(table, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "[files]" in run(FIT, 1)


def test_show_plots_and_describes(table, run):
    run("show model.fb --plot out.png")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    fb.accumulate(BASIS, table, "y").save("statistics.fb")
    assert "300 rows" in run("show statistics.fb")


@pytest.mark.parametrize("command", ["", "fit", "predict", "show"])
def test_the_examples_in_the_help_parse(run, command):
    examples = run(f"{command} --help").partition("examples:\n")[2].replace("\\\n", "")
    parsed = [build_parser().parse_args(shlex.split(line)[1:]) for line in examples.splitlines()]
    assert parsed and all(command in ("", options.command) for options in parsed)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_output(table, run, monkeypatch, number):
    monkeypatch.setattr(fb.Model, "predict", lambda *_, **__: signal.raise_signal(number))
    before = set(Path().iterdir())
    try:
        status = main(["predict", "model.fb", "data.csv", "-o", "out.csv"])
    except SystemExit as stop:
        status = stop.code
    assert status == 128 + number and set(Path().iterdir()) == before


def test_a_closed_pipe_ends_it_quietly(table):
    pd.concat([table] * 100).to_parquet("long.parquet")
    command = [sys.executable, "-m", "fastbasis", "predict", "model.fb", "long.parquet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"prediction\n"
        child.stdout.close()
        assert child.stderr.read() == b"" and child.wait() == 141


def test_counts_with_an_offset_and_intervals(table, run, rng):
    table["n"] = rng.poisson(np.exp(1 + table.y + table.w))
    table.to_csv("data.csv", index=False)
    line = FIT.replace("--target y", "--target n")
    printed = run(f"{line} --family poisson --offset w --cov-type HC1 -o counts.fb")
    model = fb.fit(BASIS, table, "n", family="poisson", offset="w", cov_type="HC1")
    assert "poisson" in printed and "HC1" in printed
    run("predict counts.fb data.csv --std --interval 0.9 --kind mean -o out.csv")
    found = pd.read_csv("out.csv")
    assert list(found) == ["prediction", "std", "low", "high"]
    expected = [*model.predict(table, True, offset="w"), *model.interval(table, 0.9, "mean")]
    assert_allclose(found.T, expected, rtol=1e-6)
    assert "--family" in run(f"{line} --family binomial", 1)
    assert "ar1 = 0.5" in run(f"{FIT} --ar1 0.5")
