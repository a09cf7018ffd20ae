"""Correct digits on NIST's linear least squares sets: `python -m benchmarks.nist FOLDER`."""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import fastbasis as fb


def digits(values, certified):
    """The fewest that are correct: after the point, where the certified value is 0."""
    certified = np.array(certified, float)
    errors = abs(values - certified) / np.where(certified == 0, 1, abs(certified))
    return np.clip(-np.log10(max(errors.max(), 1e-15)), 0, 15)


def row(path, certified):
    table, intercept = np.loadtxt(path, delimiter=",", skiprows=1), certified["intercept"]
    X, y, own = table[:, 1:], table[:, 0], slice(not intercept, None)
    model = fb.fit(fb.Polynomial(certified["degree"]), X, y, intercept=intercept)
    powers = np.hstack([X**power for power in range(1, certified["degree"] + 1)])
    design = np.c_[np.ones(len(y)), powers][:, own]
    regression = LinearRegression(fit_intercept=intercept).fit(powers, y)
    coefficients = {
        "fastbasis": np.r_[model.intercept, model.coef][own],
        "NumPy `lstsq`": np.linalg.lstsq(design, y)[0],
        "scikit-learn": np.r_[regression.intercept_, regression.coef_][own],
        "statsmodels (QR)": sm.OLS(y, design).fit(method="qr").params,
    }
    return {name: digits(coef, certified["coef"]) for name, coef in coefficients.items()} | {
        "our `stderr`": digits(
            np.r_[model.intercept_stderr, model.stderr][own], certified["stderr"]
        ),
        "our `sigma`": digits(model.sigma, certified["residual_sd"]),
        "our `r2`": digits(model.r2, certified["r2"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the reference data, with nist/ inside")
    folder = parser.parse_args().folder / "nist"
    sets = json.loads((folder / "certified.json").read_text())
    with warnings.catch_warnings(action="ignore"):  # The peers warn about conditioning.
        rows = {name: row(folder / f"{name}.csv", certified) for name, certified in sets.items()}
    columns = list(rows["Norris"])
    print("| Set | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    for name, values in rows.items():
        print(f"| {name} | " + " | ".join(f"{value:.1f}" for value in values.values()) + " |")


if __name__ == "__main__":
    main()
