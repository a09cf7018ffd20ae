"""Turn noisy readings along survey lines into a regular grid, with its uncertainty.

The resolution and the smoothing come from the data. Writes gridding.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import fastbasis as fb


def field(east, north):
    peak = 2 * np.exp(-(np.hypot(east - 75, north - 20) ** 2) / 40)
    return np.sin(east / 9) * np.cos(north / 7) + 0.3 * np.sin(east / 2 + north / 3) + peak


rng = np.random.default_rng(0)
east = rng.uniform(0, 100, 200_000)
north = rng.choice(np.linspace(0, 60, 25), len(east)) + 0.6 * np.sin(east / 5)
is_flown = np.hypot(east - 30, north - 35) > 9  # The lines stop at a closed zone.
east, north = east[is_flown], north[is_flown]
reading = field(east, north) + rng.normal(0, 0.3, len(east))

model = fb.fit(fb.Surface(), {"east": east, "north": north}, reading)
grid = model.grid((501, 301))

error = grid["mean"] - field(grid.east, grid.north)
print(f"{model.basis.n_functions:,} functions, {model.dof:.0f} dof, noise {model.sigma:.3f}")
print(f"typical error {abs(error).median():.3f}, typical std {grid['std'].median():.3f}")
print(f"{(abs(error) < 2 * grid['std']).mean():.0%} of the nodes are within two std")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 8.4), layout="constrained")
grid["mean"].plot(x="east", ax=top)
grid["std"].plot(x="east", ax=bottom, norm=LogNorm())
for ax in (top, bottom):
    ax.set_aspect("equal")
figure.savefig("gridding.png")
