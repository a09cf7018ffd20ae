"""The subcommands' flags and help."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Callable
from typing import Any, NoReturn

from fastbasis import __version__

_FIT_EXAMPLES = """\
  fastbasis fit wine.csv --target quality --basis 'Spline(10)' --output wine.fb
  fastbasis fit 'readings/*.parquet' --target pm25 --missing drop --output air.fb \\
      --basis 'Spline(20).on("lon") * Spline(20).on("lat") + Categorical().on("sensor")'
  fastbasis fit sales.csv --target units --date-format %d/%m/%Y \\
      --basis '(Linear() + Fourier(3, timedelta(days=365.25))).on("day")'
"""
_PREDICT_EXAMPLES = """\
  fastbasis predict wine.fb new.csv
  fastbasis predict air.fb 'grid/*.parquet' --std --output map.parquet
  fastbasis predict wine.fb new.csv --interval 0.9 --kind mean
"""
_GRID_EXAMPLES = """\
  fastbasis grid survey.fb --shape 800 600 --output map.nc
  fastbasis grid air.fb --at sensor=A --output map.parquet
"""
_SHOW_EXAMPLES = """\
  fastbasis show wine.fb --plot wine.png
"""
_FAMILIES = """\
families, which combine by a + b, a * b and a.on("column", ...):
  Constant()  Linear()  Polynomial(degree)  Spline(knots)  Fourier(order, period)
  Gaussian(centers)  Radial(kernel, centers)  Sigmoid(centers)  Surface(size)
  Categorical()  Random()

"""
_NOISES = ["gaussian", "binomial", "poisson", "negative_binomial", "gamma", "student"]


def _separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def _number_or(*words: str) -> Callable[[str], str | float]:
    """The type of a flag that takes a number, or one of some words."""

    def parse(text: str) -> str | float:
        with contextlib.suppress(ValueError):
            return text if text in words else float(text)
        raise argparse.ArgumentTypeError(f"give {', '.join(words)} or a number, not {text!r}")

    return parse


def _level(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.95, not {text!r}")


CSV_OPTIONS: dict[str, dict[str, Any]] = {
    "separator": {"metavar": "CHAR", "type": _separator, "help": "such as ';', ' ' or tab"},
    "decimal": {"metavar": "CHAR", "help": "'.' or ','"},
    "thousands": {"metavar": "CHAR", "help": "the character that groups digits"},
    "skip_rows": {"metavar": "N", "type": int, "help": "the lines above the header"},
    "skip_footer": {"metavar": "N", "type": int, "help": "the lines below the data"},
    "units": {"action": "store_const", "const": True, "help": "a row of units follows the header"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether a row holds names"},
    "names": {
        "metavar": "A,B,...",
        "type": lambda text: [name.strip() for name in text.split(",")],
        "help": "names for the columns of a file with no header",
    },
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
    "missing_values": {
        "metavar": "TEXT",
        "action": "append",
        "help": "another missing value; may be repeated",
    },
    "encoding": {"metavar": "NAME", "help": "utf-8 unless given"},
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        line = " ".join(message.splitlines())
        self.exit(2, f"fastbasis: error: {line}. See {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    examples = (_FIT_EXAMPLES, _PREDICT_EXAMPLES, _GRID_EXAMPLES, _SHOW_EXAMPLES)
    parser = _Parser(
        prog="fastbasis",
        description="Fast regression on basis functions, for files of any size.",
        epilog="\n".join(["examples:", *(text.splitlines()[0] for text in examples)]),
    )
    parser.add_argument("--version", action="version", version=f"fastbasis {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, epilog: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)

    _add_fit(command("fit", "Fit a model to files.", f"{_FAMILIES}examples:\n{_FIT_EXAMPLES}"))
    _add_predict(
        command("predict", "Predict each row of files.", f"examples:\n{_PREDICT_EXAMPLES}")
    )
    _add_grid(command("grid", "Map the mean and its std.", f"examples:\n{_GRID_EXAMPLES}"))
    show = command("show", "Summarise or plot a saved model.", f"examples:\n{_SHOW_EXAMPLES}")
    show.add_argument("model", metavar="MODEL", help="a saved model")
    show.add_argument("--plot", metavar="FILE", help="draw it to a .png, .svg or .pdf file")
    return parser


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        metavar="COLUMN",
        action="append",
        required=True,
        help="the column to predict (by position from 0, if columns have no names), or a file of "
        "its values; repeat it for several columns",
    )
    add("--basis", metavar="EXPRESSION", required=True, help="as in Python, without fb.")
    add(
        "--alpha",
        metavar="A",
        type=_number_or("auto", "gcv"),
        default="auto",
        help="the penalty's strength: auto (the default), gcv, or a number; 0 is least squares",
    )
    add(
        "--penalty",
        choices=["ridge", "smooth", "kernel", "lasso"],
        help="override the kind that --alpha implies",
    )
    add("--family", choices=_NOISES, default="gaussian", help="the law of the targets")
    add("--cov-type", choices=["HC1"], help="sandwich errors, for noise of uneven size")
    add("--clusters", metavar="COLUMN", help="sandwich errors, for rows that come in groups")
    add(
        "--ar1",
        metavar="R",
        type=_number_or("auto"),
        help="the correlation between the errors of neighbouring rows, or auto",
    )
    add(
        "--solver",
        choices=["auto", "direct", "iterative"],
        default="auto",
        help="one exact pass, a sketch that more passes correct, or the quicker (the default)",
    )
    add("--by", metavar="COLUMN", help="fit a model for each label in this column")
    add("--no-intercept", dest="intercept", action="store_false", help="add no constant")
    add(
        "--missing",
        choices=["raise", "drop"],
        default="raise",
        help="stop at a row with a missing value (the default), or skip it",
    )
    add("--output", "-o", metavar="MODEL", help="save the model here")
    _add_data(parser)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("--by", metavar="COLUMN", help="the labels for a model of groups, if not as in training")
    add("--std", action="store_true", help="add the standard deviation of a new observation")
    add(
        "--interval",
        metavar="LEVEL",
        type=_level,
        help="add the low and the high end of an interval at this level, such as 0.95",
    )
    add(
        "--kind",
        choices=["observation", "mean"],
        default="observation",
        help="what the interval is for: a new observation (the default), or the mean",
    )
    add("--output", "-o", metavar="FILE", help=".csv, .tsv, .parquet or .npy; else CSV is printed")
    _add_data(parser)


def _add_grid(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model")
    nodes = "the nodes along each numeric input: one count for all (200), or one for each"
    add("--shape", metavar="N", type=int, nargs="+", default=[200], help=nodes)
    held = "hold an input at a value; may be repeated"
    add("--at", metavar="COLUMN=VALUE", action="append", default=[], help=held)
    add("--output", "-o", metavar="FILE", help=".nc, .csv, .tsv or .parquet; else CSV is printed")
    add("--threads", metavar="N", type=int, help="the most threads to compute with")


def _add_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", nargs="+", help="CSV, Parquet or .npy files, globs or directories")
    add("--weights", metavar="COLUMN", help="the column of the rows' relative precisions")
    add("--offset", metavar="COLUMN", help="the column of a known part of the linear predictor")
    add("--threads", metavar="N", type=int, help="the most threads to compute with")
    group = parser.add_argument_group("CSV options, for what cannot be told from the file")
    for name, settings in CSV_OPTIONS.items():
        group.add_argument(_flag(name), **settings)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def in_flags(message: str) -> str:
    """A message of the library's, with its remedies spelled as flags."""
    message = message.replace("fb.CSV(path, ...) takes", "there are")
    message = message.replace("fb.CSV(path)", "its --separator")
    message = re.sub(r"fb\.CSV\(path, ([^()]*)\)", r"\1", message)
    message = message.replace("sample_weight", "--weights").replace("--weights=", "--weights")
    message = message.replace("header=False", "--no-header")
    message = re.sub(r"\b(header|units)=True", r"--\1", message)
    noise = ["family", "offset", "cov_type", "clusters", "ar1"]
    names = "|".join([*CSV_OPTIONS, "missing", "alpha", "penalty", "solver", "by", *noise])
    message = re.sub(rf"(?<= )({names})=\.\.\.", r"\1=", message)
    return re.sub(
        rf"(?<= )({names})=(?=(\S?))",
        lambda found: _flag(found[1]) + " " * (found[2] not in ("", ",", ".")),
        message,
    )
