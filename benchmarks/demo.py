"""Fit millions of noisy points, and print the error and the time beside naive NumPy's.

python -m benchmarks.demo
"""

from time import perf_counter

import numpy as np

import fastbasis as fb

ROWS, NAIVE_ROWS = 5_000_000, 250_000
WIDTH, ALPHA, NOISE = 0.2, 1e-3, 0.1
AXIS = np.linspace(-1, 1, 12)
CENTERS = np.array([(a, b) for a in AXIS for b in AXIS])


def surface(X):
    return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])


def fastbasis_fit(X, y):
    return fb.fit(fb.Gaussian(CENTERS, width=WIDTH), X, y, alpha=ALPHA).predict


def naive_fit(X, y):
    def design(X):
        squared_distances = ((X[:, None] - CENTERS) ** 2).sum(axis=2)
        return np.column_stack([np.ones(len(X)), np.exp(-squared_distances / (2 * WIDTH**2))])

    Phi = design(X)
    penalty = np.diag([0.0] + [ALPHA] * len(CENTERS))
    coef = np.linalg.solve(Phi.T @ Phi + penalty, y @ Phi)
    return lambda X: design(X) @ coef


def main():
    rng = np.random.default_rng(0)
    X, X_new = rng.uniform(-1, 1, (ROWS, 2)), rng.uniform(-1, 1, (10_000, 2))
    y = surface(X) + rng.normal(0, NOISE, ROWS)

    def report(name, fit, rows):
        start = perf_counter()
        predict = fit(X[:rows], y[:rows])
        seconds = perf_counter() - start
        error = np.sqrt(np.mean((predict(X_new) - surface(X_new)) ** 2))
        print(f"{name:12}{rows:11,}{seconds:9.3f}{rows / seconds:14,.0f}{error:11.5f}")
        return rows / seconds

    print(f"{len(CENTERS)} Gaussians on sin(3a)·cos(2b), with noise {NOISE}.")
    print("The first run compiles the kernels; that is not timed.", flush=True)
    fastbasis_fit(X, y)
    print(f"\n{'':12}{'rows':>11}{'seconds':>9}{'rows/s':>14}{'RMS error':>11}")
    ours = report("fastbasis", fastbasis_fit, ROWS)
    report("fastbasis", fastbasis_fit, NAIVE_ROWS)
    theirs = report("naive NumPy", naive_fit, NAIVE_ROWS)
    print(f"\nfastbasis fits {ours / theirs:,.0f} times as many rows a second.")
    gigabytes = 8e-9 * ROWS * len(CENTERS)
    print(f"Naive NumPy ran on fewer rows: for all of them its Φ alone takes {gigabytes:.1f} GB.")
    print("The error is against the true surface, at new points.")


if __name__ == "__main__":
    main()
