"""Held-out error of the default radial fit, beside peers: `python -m benchmarks.radial FOLDER`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

import fastbasis as fb

from .problems import franke


def franke_split(noise, has_hole=False):
    """Return 1,000 rows to fit, less those in the hole, and new rows with the true values."""
    rows, truth = franke(None, noise)(1000), franke(None)(6000)
    X_new, y_new = truth.X[1000:], truth.y[1000:]
    if not has_hole:
        return rows.X, X_new, rows.y, y_new
    is_gone, is_scored = (np.hypot(*(X - 0.5).T) < 0.2 for X in (rows.X, X_new))
    return rows.X[~is_gone], X_new[is_scored], rows.y[~is_gone], y_new[is_scored]


def corridor():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, [100, 5], (10_000, 2))
    y = np.sin(X[:, 0] / 2) * np.cos(X[:, 1] / 2)
    return X[:5000], X[5000:], rng.normal(y[:5000], 0.05), y[5000:]


def split(X, y):
    return train_test_split(np.asarray(X), np.asarray(y), test_size=0.2, random_state=0)


def split_table(table, target):
    return split(table.drop(columns=target), table[target])


def thin_plate(X, y):
    return RBFInterpolator(X, y)


def boosting(X, y):
    return HistGradientBoostingRegressor(max_iter=1000, random_state=0).fit(X, y).predict


def contests(folder):
    """Yield a title, the rows, the counts of centres and the peer."""
    yield "Franke's function", franke_split(0), (100, 300, 1000), thin_plate
    yield "The same with noise 0.05", franke_split(0.05), (100, 300, 1000), None
    yield "In a hole of radius 0.2, no noise", franke_split(0, True), (300, 1000), thin_plate
    yield "A corridor of 100 by 5, noise 0.05", corridor(), (300,), None
    first = datasets.make_friedman1(20_000, 20, noise=1, random_state=0)
    yield "Friedman 1: 20 inputs, noise 1", split(*first), (1000,), boosting
    third = datasets.make_friedman3(20_000, noise=0.1, random_state=0)
    yield "Friedman 3: 4 inputs, noise 0.1", split(*third), (1000,), boosting
    wine = pd.read_csv(folder / "winequality-red.csv", sep=";").drop_duplicates()
    yield "Red wine", split_table(wine, "quality"), (1000,), boosting
    protein = pd.read_parquet(folder / "protein_casp.parquet")
    yield "Protein", split_table(protein, "RMSD"), (1000,), boosting


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.radial", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of reference data")
    print("| Data | Centres | RMSE | 95% intervals cover | Peer |\n|---|---|---|---|---|")
    for title, (X, X_new, y, y_new), counts, peer in contests(parser.parse_args().folder):
        errors, covered, theirs = [], [], ""
        for count in counts:
            model = fb.fit(fb.Gaussian(count), X, y, progress=False)
            is_truth = peer is None
            low, high = model.interval(X_new, kind="mean" if is_truth else "observation")
            errors.append(f"{np.sqrt(np.mean((model.predict(X_new) - y_new) ** 2)):.3g}")
            covered.append(f"{np.mean((low < y_new) & (y_new < high)):.0%}")
        if peer:
            error = np.sqrt(np.mean((peer(X, y)(X_new) - y_new) ** 2))
            theirs = f"{peer.__name__.replace('_', ' ')} {error:.3g}"
        cells = [", ".join(map(str, own)) for own in (counts, errors, covered)]
        print("|", " | ".join([title, *cells, theirs]), "|", flush=True)


if __name__ == "__main__":
    main()
