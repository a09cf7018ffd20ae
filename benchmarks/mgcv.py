"""Held-out error with no options, beside mgcv's bam: `python -m benchmarks.mgcv FOLDER`.

It needs `Rscript` with the package mgcv. Both sides get the same terms and as many functions.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import fastbasis as fb

BAM = """
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
family <- eval(parse(text = arguments[3]))
model <- mgcv::bam(as.formula(arguments[2]), family, rows[rows$held == 0, ], discrete = TRUE)
means <- predict(model, rows[rows$held == 1, ], type = "response", discrete = FALSE)
cat(format(means, digits = 15))
"""


class Contest(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    basis: fb.Basis
    terms: str  # With {bs} for mgcv's kind of spline.


def additive(X, y):
    # A cubic spline has two more functions than knots.
    terms = " + ".join(f's(x{index}, bs="{{bs}}", k=22)' for index in range(X.shape[1]))
    return Contest(X, y, fb.Spline(20), terms)


def of_table(table, target):
    return additive(table.drop(columns=target).to_numpy(float), table[target].to_numpy(float))


def protein(folder):
    return of_table(pd.read_parquet(folder / "protein_casp.parquet"), "RMSD")


def wine(folder):
    return of_table(pd.read_csv(folder / "winequality-red.csv", sep=";"), "quality")


def co2(folder):
    table = pd.read_csv(folder / "co2_mm_mlo.csv", comment="#")
    years = table["decimal date"].to_numpy()
    basis = fb.Spline(40).on(0) + fb.Fourier(3, 1.0).on(0)
    waves = [f"{wave}({2 * order * np.pi} * x0)" for order in (1, 2, 3) for wave in ("cos", "sin")]
    terms = " + ".join(['s(x0, bs="{bs}", k=42)', *waves])
    return Contest(years[:, None], table["average"].to_numpy(), basis, terms)


def magnetic(folder):
    table = pd.read_parquet(folder / "britain_magnetic.parquet").drop_duplicates()[::5]
    X, y = table[["longitude", "latitude"]], table["total_field_anomaly_nt"]
    basis = fb.Spline(20).on(0) * fb.Spline(20).on(1)
    return Contest(X.to_numpy(float), y.to_numpy(float), basis, 'te(x0, x1, bs="{bs}", k=22)')


def bam(contest, held, spline, family="gaussian()"):
    table = pd.DataFrame(contest.X).add_prefix("x").assign(y=contest.y, held=held.astype(int))
    with TemporaryDirectory() as scratch:
        table.to_csv(path := Path(scratch, "rows.csv"), index=False)
        command = ["Rscript", "-e", BAM, path, "y ~ " + contest.terms.format(bs=spline), family]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    return np.array(printed.split(), float)


def main():
    contests = {make.__name__: make for make in (protein, wine, co2, magnetic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the reference data")
    parser.add_argument("--only", choices=contests)
    arguments = parser.parse_args()
    print(
        "| Data | Rows | fastbasis | `bam`, P-splines | `bam`, cubic splines | Ours / P-splines |"
    )
    print("|---|" + "--:|" * 5)
    for name in [arguments.only] if arguments.only else contests:
        X, y, basis, _ = contest = contests[name](arguments.folder)
        held = np.random.default_rng(0).permutation(len(y)) % 5 == 0
        predictions = [fb.fit(basis, X[~held], y[~held]).predict(X[held])]
        predictions += [bam(contest, held, spline) for spline in ("ps", "cr")]
        errors = [np.sqrt(np.mean((predicted - y[held]) ** 2)) for predicted in predictions]
        cells = " | ".join(f"{error:#.4g}" for error in errors)
        print(f"| {name} | {len(y):,} | {cells} | {errors[0] / errors[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
