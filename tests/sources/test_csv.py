import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastbasis.sources import CSV

CLEAN = "x,y\n1.5,2\n-3,0.25\n"
SAME = {
    "semicolons": '"x";"y"\n1.5;2\n-3;0.25',
    "decimal commas": "x;y\n1,5;2\n-3;0,25\n",
    "quoted decimal commas": 'x,y\n"1,5",2\n-3,"0,25"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "   x     y\n 1.5     2\n  -3  0.25 \n",
    "padded": 'x , "y"\n1.5 , 2\n\N{MINUS SIGN}3, "+0.25"\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "title": "Readings\n\n" + CLEAN,
    "padded title": "Readings,\n,\n" + CLEAN,
    "title with commas": "Readings, by day, in full\n" + CLEAN,
    "comments": '# about, "this\n#\nx,y\n1.5,2\n# more\n-3,0.25\n',
    "commented header": "# x y\n1.5 2\n-3 0.25\n",
    "empty rows": "x,y\n\n1.5,2\n,\n  \n-3,0.25\n,\n\n",
    "empty rows of separators": "x,y\r\n1.5,2\r\n,\r\n-3,0.25\r\n",
    "trailing separators": "x,y\n1.5,2,\n-3,0.25,\n",
    "row index": ",x,y\n0,1.5,2\n1,-3,0.25\n",
    "tabs and spaces": "x \t y\n1.5\t2\n -3 \t0.25\n",
    "spaces above tabs": "x y\n1.5\t2\n-3\t0.25\n",
    "a tab and then a space": "x\tz y\n1.5\t0 2\n-3\t0 0.25\n",
    "tabs that align": "x\ty\n1.5\t\t2\n-3\t\t0.25\n",
    "tabs and words": "Report 2024 for May\nx\ty\tsite name\n1.5\t2\ta b\n-3\t0.25\tc d\n",
    "percent comments": "% about, this\n%\n" + CLEAN,
    "percent header": "% about\n% x y\n%\n1.5 2\n-3 0.25\n",
    "a percent sign in a name": "% fat,y\n1.5,2\n-3,0.25\n",
    "R": '"x" "y"\n"1" 1.5 2\n"2" -3 0.25\n',
    "R with names": '"x","y"\n"Fiat 128",1.5,2\n"Valiant",-3,0.25\n',
    "R without quotes": "x\ty\n1\t1.5\t2\n2\t-3\t0.25\n",
    "quotes and trailing separators": '"x","y"\n"1.5","2",\n"-3","0.25",\n',
    "Total as a label": ",x,y\nTotal,1.5,2\nTotal,-3,0.25\n",
    "notes": 'x,y,note\n1.5,2,"a;b,\n1,2,c"\n-3,0.25,5" wide\n',
}


@pytest.fixture
def saved(tmp_path):
    def save(text, **options):
        path = tmp_path / "data.txt"
        path.write_bytes(text.encode(options.get("encoding", "utf-8")))
        return CSV(path, **options) if options else path

    return save


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(read, saved, form):
    got = read(saved(SAME[form]), "y", numbers=[0])
    assert np.c_[got.X, got.y].tolist() == [[1.5, 2], [-3, 0.25]]


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x;y\n1,234;2\n", {"decimal": ","}, [1.234, 2]),
        ("x;y\n1.234;2\n", {"thousands": "."}, [1234, 2]),
        ('x,y\n"1,234",2\n', {"thousands": ","}, [1234, 2]),
        ("x\n1,5\n", {"separator": ";"}, [1.5]),
        ("1,2\n3,4\n", {"header": False}, [1, 2]),
        ("\ufeff1,2\n3,4\n", {"header": False}, [1, 2]),
        ("450,500\n3,4\n", {"header": True}, [3, 4]),
        ("Site,north\nx,y\n1,2\n3,4\n", {"skip_rows": 1}, [1, 2]),
        ("Readings\nx\n1\n2\n", {"skip_rows": 1}, [1]),
        ("t,y\n02/01/1970,2\n", {"date_format": "%d/%m/%Y"}, [86400, 2]),
        ("t,y\n02/01/1970 0:01,2\n", {"date_format": "%d/%m/%Y"}, [86460, 2]),
        ("t,y\n02.01.24,2\n", {"date_format": "%d.%m.%y"}, [1_704_153_600, 2]),
        ("x,y\n?,2\n1,2\n", {"missing_values": ["?"]}, [np.nan, 2]),
        ("x,y\nm,m/s\n1,2\n3,4\n", {"units": True}, [1, 2]),
        ("x,y\n,m/s\n1,2\n3,4\n", {"units": True}, [1, 2]),
        ("x,y\n1,2\n3,4\n5,6\n\nSource: a survey\n", {"skip_footer": 1}, [1, 2]),
        ("x;y\n1 234;-2\u202f000\n", {"thousands": " "}, [1234, -2000]),
        ("t,y\n1/13/55,2\n", {"date_format": "%m/%d/%y"}, [2_683_411_200, 2]),
        ("t,y\n24/01/15,2\n24/01/16,2\n", {"date_format": "%y/%m/%d"}, [1_705_276_800, 2]),
        ("t,y\n1970 002 0.5,2\n", {"date_format": "%Y %j %S.%f"}, [86400.5, 2]),
        ("x,°C\n1,2\n", {"encoding": "cp1252"}, [1, 2]),
        ("x,y\n1,2\n", {"encoding": "utf-16"}, [1, 2]),
    ],
)
def test_a_doubtful_file_names_the_option_that_reads_it(read, saved, text, option, expected):
    with_option = saved(text, **option)
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        read(with_option.paths)
    assert_array_equal(read(with_option).X[0], expected)


@pytest.mark.parametrize(
    "cell",
    [
        "1970-01-14T13:00:00",
        "1970-01-14 14:00+01:00",
        "1970-01-14T13:00:00.000000000Z",
        "1970-01-14 13:00:00 UTC",
        "1970/1/14 13:00",
        "14.01.1970 13:00:00",
        "14/01/1970 13:00",
        "1/14/1970 1:00 PM",
        "14-JAN-1970 13:00",
        "14-Jan-70 13:00",
        "1/14/70 1:00:00 pm",
        "14.01.70 13:00",
        "1/14/1970 08:00 -0500",
        '"January 14, 1970 13:00"',
    ],
)
def test_dates_in_any_clear_spelling(read, saved, cell):
    got = read(saved(f"t,y\n{cell},1\nNA,2\n"), "y")
    assert got.source.schema.kinds == ("time",)
    assert_array_equal(got.X[:, 0], [13 * 86400 + 13 * 3600, np.nan])


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%d %B %Y, %H:%M:%S.%f"]
)
def test_a_date_is_the_same_float_in_text_and_in_memory(read, saved, rng, form):
    times = pd.Series(rng.integers(-5e15, 5e15, 200).astype("M8[us]"), name="t")
    assert_array_equal(read(saved(times.dt.strftime(form).to_csv())).X, read(times).X)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("31/01/2024", "30/02/2024"),
        ("31/01/2024", "31/01/24"),
        ("31/01/2024", "31/01/2024 25:00"),
        ("2024-01-31 10:00-05:00", "2024-01-31 10:00"),
        ("18:00", "45:10"),
    ],
)
def test_a_time_unlike_the_others_is_named(read, saved, usual, odd):
    with pytest.raises(ValueError, match=f"line 4, column 't', '{odd}'"):
        read(saved(f"t,y\n{usual},1\n{usual},2\n{odd},3\n"))


def test_clock_times_are_durations_since_midnight(read, saved):
    cells = ["18:00:00", "6:30 PM", "12:01 am", "36:00:00", "-0:00:01.25", "NA"]
    got = read(saved("t\n" + "\n".join(cells)), numbers=[0], labels=[0])
    assert got.source.schema.kinds == ("duration",) and got.labels == [[*cells[:-1], None]]
    assert_array_equal(got.X[:, 0], [64800, 66600, 60, 129600, -1.25, np.nan])


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\xa0,", "\u202f.", "'."])
def test_thousands_need_no_option_where_a_cell_shows_them(read, saved, marks):
    text = "x;y\n2,000;1\n-1,234,567.5;0.5\n".translate(str.maketrans(",.", marks))
    assert read(saved(text)).X.tolist() == [[2000, 1], [-1234567.5, 0.5]]


def test_padding_is_no_part_of_a_label(read, saved):
    assert read(saved("s,x\na\0,1\n a\xa0,2\n"), labels=[0]).labels == [["a", "a"]]


def test_versions_are_not_dates(read, saved):
    assert read(saved("v\n1.2.10\n1.3.11\n"), labels=[0]).labels == [["1.2.10", "1.3.11"]]


@pytest.mark.parametrize("code", [-999, -999.0, "-999", np.int64(-999), ["?", "-999.00"]])
@pytest.mark.parametrize("cell", ["-999", "-999.0", " -9.99e2", "-999,00"])
def test_a_missing_number_matches_by_value(read, saved, code, cell):
    path = saved(f"x;s\n{cell};{cell}\n2;a\n3;b\n", missing_values=code)
    got = read(path, labels=[1])
    assert_array_equal(got.X[:, 0], [np.nan, 2, 3])
    assert got.labels == [[None, "a", "b"]]


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#VALUE!", "#REF!"])
def test_a_spreadsheets_errors_are_missing(read, saved, error):
    got = read(saved(f"{error},{error}\n1,a\n", header=False), labels=[1])
    assert_array_equal(got.X[:, 0], [np.nan, 1])
    assert got.labels == [[None, "a"]]


@pytest.mark.parametrize("block_bytes", [2000, 1 << 20])
@pytest.mark.parametrize(
    "footer",
    ["Total,9,9", '"TOTAL:",9,9\n,,\n', "Grand Total,,9\nSource: us,,", "Average,1,2", "Sum,9,9"],
)
def test_a_row_of_totals_is_never_fitted(read, saved, monkeypatch, footer, block_bytes):
    monkeypatch.setattr("fastbasis.sources.csv.file.BLOCK_BYTES", block_bytes)
    text, n_lines = "site,x,y\n" + "a,1,2\n" * 1001 + footer, 1 + ("Source" in footer)
    with pytest.raises(ValueError, match=f"{footer[:7]}.*skip_footer=1"):
        read(saved(text), numbers=[1, 2])
    assert read(saved(text, skip_footer=n_lines), numbers=[1, 2]).X.tolist() == [[1, 2]] * 1001
    assert read(saved(text, skip_footer=0), numbers=[2]).X.shape == (1001 + n_lines, 1)


@pytest.mark.parametrize(
    "text", ["x,y\n1,5,2\n2,5,3\n", "t y\n2024-01-01 9:00 2\n2024-01-02 9:00 3\n"]
)
def test_a_cell_too_many_is_not_taken_for_a_row_name(read, saved, text):
    with pytest.raises(ValueError, match="header"):
        read(saved(text))


def test_late_rows_are_not_forced_into_the_type_of_early_ones(read, saved):
    got = read(saved("x,id\n" + "1,7\n" * 30_000 + "1.5,007\n"), labels=[1])
    assert got.X[-1] == 1.5 and got.labels[0][-2:] == ["7", "007"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("one,2024-01-31,a", "line 5002, column 'x', 'one'"),
        ("1,2024-02-30,a", "line 5002, column 't', '2024-02-30'"),
        ("1,2024-01-31", "Line 5002 has 2 cells"),
        ("1,5,2024-01-31,a", "Line 5002 has 4 cells"),
        ('1,2024-01-31,"a', "line 5002 has a quote"),
    ],
)
def test_a_faulty_line_is_named_and_never_skipped(read, saved, monkeypatch, line, message):
    monkeypatch.setattr("fastbasis.sources.csv.file.BLOCK_BYTES", 10_000)
    row = "1,2024-01-31,a\n"
    with pytest.raises(ValueError, match=message):
        read(saved(f"x,t,note\n{row * 5000}{line}\n{row * 3}"), numbers=[0, 1])


def test_rows_whose_used_cells_are_missing_remain_rows(read, saved):
    got = read(saved("x,s,ok\n,NA,TRUE\n,,\nNA,,false\n1,a,\n"), numbers=[0, 2], labels=[1])
    assert_array_equal(got.X.T, [[np.nan, np.nan, 1], [1, 0, np.nan]])
    assert got.labels == [["NA", None, "a"]]
    assert_array_equal(read(saved('x\n1\n""\n\n2\n')).X[:, 0], [1, np.nan, 2])


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back(read, saved, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("fastbasis.sources.csv.file.BLOCK_BYTES", int(rng.integers(1, 300)))
    words = ["a", "b c", 'say "x"', "1,2;3", "two\nlines", "é", "#1", '"', "a \n b"]
    x, labels = rng.normal(size=40), rng.choice(words, 40).tolist()
    text = io.StringIO()
    dialect = {"delimiter": ",;\t|"[seed % 4], "lineterminator": ["\n", "\r\n"][seed % 3 == 0]}
    csv.writer(text, **dialect).writerows([("s", "x"), *zip(labels, x.tolist(), strict=True)])
    got = read(saved(text.getvalue()), labels=[0])
    assert got.X[:, 0].tolist() == x.tolist() and got.labels == [labels]


@pytest.mark.parametrize(
    ("name", "options"),
    [("co2_mm_mlo.csv", {"comment": "#"}), ("winequality-red.csv", {"sep": ";"})],
)
def test_published_files_need_no_options(read, data_dir, name, options):
    expected = pd.read_csv(data_dir / name, **options)
    got = read(data_dir / name)
    assert got.source.schema.names == tuple(expected.columns)
    np.testing.assert_allclose(got.X, expected, rtol=1e-15)


@pytest.mark.parametrize(
    "option", [{"separator": "::"}, {"decimal": ";"}, {"skip_rows": -1}, {"encoding": "none"}]
)
def test_options_are_checked_at_once(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        CSV("a.csv", **option)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("", "2020-01-02", 1_577_923_200),  # The first lines say nothing of this column,
        ("01/02/2020", "13/02/2020", 1_581_552_000),  # or not whether the day comes first,
        ("1", '"1,5"', 1.5),  # or not what marks decimals.
    ],
)
def test_what_the_first_lines_leave_open_is_settled_by_later_ones(
    read, tmp_path, early, late, expected
):
    path = tmp_path / "long.csv"
    path.write_text("x,y\n" + f"{early},1\n" * 200 + f"{late},1\n" * 50)
    assert read(path, "y").X[-1, 0] == expected
