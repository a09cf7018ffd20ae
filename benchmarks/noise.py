"""Accuracy under other noise: `python -m benchmarks.noise coverage`, or `deviance [FOLDER]`.

The first simulates how often 95% bands hold the truth. The second compares held-out deviance with
that of mgcv's bam, and needs `Rscript` with mgcv. With the reference data it adds two real tables.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.stats
from scipy.signal import lfilter
from scipy.special import expit, xlogy

import fastbasis as fb

from .mgcv import additive, bam, protein, wine

N_ROWS = 1000
RUNS = np.arange(N_ROWS) // 20
MEANS = {"binomial": expit, "poisson": np.exp, "negative_binomial": np.exp, "gamma": np.exp}
DRAWS = {
    "binomial": lambda rng, mean: 1.0 * (rng.random(len(mean)) < mean),
    "poisson": lambda rng, mean: 1.0 * rng.poisson(mean),
    "negative_binomial": lambda rng, mean: 1.0 * rng.poisson(rng.gamma(2, mean / 2)),
    "gamma": lambda rng, mean: rng.gamma(2, mean / 2),
    "student": lambda rng, mean: mean + 0.5 * rng.standard_t(3, len(mean)),
}
IN_R = {"negative_binomial": "mgcv::nb()", "gamma": "Gamma(log)", "student": "mgcv::scat()"}


def outliers(rng, mean):
    return rng.normal(mean, 0.5) + 15 * (rng.random(N_ROWS) < 0.02)


def uneven(rng, mean):
    return rng.normal(mean, np.linspace(0.2, 1, N_ROWS))


def clustered(rng, mean):
    return rng.normal(mean + rng.normal(0, 0.35, N_ROWS)[RUNS], 0.35)


def serial(rng, mean):
    return mean + lfilter([0.3], [1, -0.8], rng.normal(size=2 * N_ROWS))[N_ROWS:]


def coverage(n_trials=200):
    cases = [(name, draw, {"family": name}) for name, draw in DRAWS.items()] + [
        ("2% outliers", outliers, {"family": "student"}),
        ("uneven spread", uneven, {"cov_type": "HC1"}),
        ("50 clusters along x", clustered, {"clusters": RUNS}),
        ("AR(1) at 0.8", serial, {"ar1": "auto"}),
    ]
    x, rng = np.linspace(0, 1, N_ROWS), np.random.default_rng(0)
    curve = 0.5 + np.sin(7 * x) - 1.5 * np.exp(-(((x - 0.4) / 0.15) ** 2))
    print("| Noise | The mean | A new row | The mean, by least squares |\n|---|--:|--:|--:|")
    for name, draw, options in cases:
        mean, shares = MEANS.get(name, np.array)(curve), []
        for _ in range(n_trials):
            y, new = draw(rng, mean), draw(rng, mean)
            ours, plain = (fb.fit(fb.Spline(), x, y, **own) for own in (options, {}))
            bands = ours.interval(x, kind="mean"), ours.interval(x), plain.interval(x, kind="mean")
            pairs = zip(bands, (mean, new, mean), strict=True)
            shares.append([np.mean((low <= own) & (own <= high)) for (low, high), own in pairs])
        print("|", name, *(f"| {share:.1%}" for share in np.mean(shares, axis=0)), "|", flush=True)


def mean_deviance(model, y, mean):
    """Both sides are judged at the shapes that fastbasis found."""
    shapes = model.family_parameters
    if model.family == "student":
        law = scipy.stats.t(shapes["df"], scale=shapes["sigma"])
        return 2 * np.mean(law.logpdf(0) - law.logpdf(y - mean))
    if model.family == "gamma":
        return 2 * np.mean(y / mean - 1 - np.log(y / mean))
    if model.family == "poisson":
        return 2 * np.mean(xlogy(y, y / mean) - y + mean)
    rest = shapes.get("theta", -1.0)  # At −1, the negative binomial's formula is the binomial's.
    return 2 * np.mean(xlogy(y, y / mean) - xlogy(y + rest, (y + rest) / (mean + rest)))


def contests(folder):
    rng = np.random.default_rng(0)
    for family, draw in DRAWS.items():
        X = rng.random((5000, 4))
        predictor = np.sin(7 * X[:, 0]) + 2 * X[:, 1] ** 2 - np.exp(-50 * (X[:, 2] - 0.4) ** 2)
        y = draw(rng, MEANS.get(family, np.array)(predictor))
        yield "simulated", family, additive(X, y)
    if folder:
        X, y, *_ = wine(folder)
        yield "wine, quality over 5", "binomial", additive(X, 1.0 * (y > 5))
        X, y, *_ = protein(folder)
        yield "protein, RMSD above 0", "gamma", additive(X[y > 0], y[y > 0])


def deviance(folder):
    print("| Data | Family | Rows | fastbasis | `bam` | Ratio |\n|---|---|--:|--:|--:|--:|")
    for name, family, contest in contests(folder):
        X, y, basis, _ = contest
        held = np.random.default_rng(0).permutation(len(y)) % 5 == 0
        model = fb.fit(basis, X[~held], y[~held], family=family)
        means = model.predict(X[held]), bam(contest, held, "ps", IN_R.get(family, f"{family}()"))
        ours, theirs = (mean_deviance(model, y[held], mean) for mean in means)
        cells = f"{len(y):,} | {ours:#.4g} | {theirs:#.4g} | {ours / theirs:.3f}"
        print(f"| {name} | {family} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "deviance"])
    parser.add_argument("folder", type=Path, nargs="?", help="the reference data")
    arguments = parser.parse_args()
    coverage() if arguments.what == "coverage" else deviance(arguments.folder)
