"""Check the cost model: the chosen route beside the dense one, over N, M and D.

python -m benchmarks.routes
"""

import numpy as np

import fastbasis as fb
from fastbasis.gram.routes import forced

from .families import grid
from .timing import best_times

MOST_PRODUCTS = 3e10  # N·M², so that the dense route stays affordable.


def spline(knots):
    return fb.Spline(knots, bounds=(-1, 1))


def bases():
    for n_inputs, degree in ((1, 3), (1, 14), (2, 2), (2, 9), (3, 3), (4, 5), (7, 3), (12, 2)):
        yield n_inputs, fb.Polynomial(degree)
    for n_inputs, knots in ((1, 5), (1, 200), (3, 5), (6, 12), (25, 6)):
        yield n_inputs, spline(knots)
    yield 2, spline(6).on(0) * spline(25).on(1)
    yield 12, spline(8).on(0) + fb.Linear()
    for count in (10, 60, 400):
        yield 1, fb.Gaussian(np.linspace(-1, 1, count), 1.6 / count)
    for side in (5, 12, 26):
        yield 2, fb.Gaussian(grid(side), 1.2 / side)
    yield 1, fb.Fourier(20, 2.0)


def compare(basis, X, y):
    def by(route):
        with forced(route):
            return fb.fit(basis, X, y, alpha=1e-3)

    chosen, dense = best_times(lambda: by(None), lambda: by("dense"))
    return by(None).route, chosen / dense


def main():
    rng, sizes = np.random.default_rng(0), (300, 3_000, 30_000, 300_000, 3_000_000)
    print("| Basis | D | M | " + " | ".join(f"N={n:,}" for n in sizes) + " |")
    print("| --- " * (3 + len(sizes)) + "|")
    worst = 0.0
    for n_inputs, basis in bases():
        X = rng.uniform(-1, 1, (sizes[-1], n_inputs))
        y, size = rng.normal(X[:, 0]), basis.resolve(X[:9]).n_functions
        cells = []
        for n_rows in (n for n in sizes if n * size**2 <= MOST_PRODUCTS):
            route, ratio = compare(basis, X[:n_rows], y[:n_rows])
            cells.append(f"{ratio:.2f} {route}")
            worst = max(worst, ratio if route != "dense" else 0)
        print(f"| {basis!r} | {n_inputs} | {size} | {' | '.join(cells)} |", flush=True)
    print(f"\nWhere another route was chosen, it took at most {worst:.2f}× the dense one's time.")


if __name__ == "__main__":
    main()
