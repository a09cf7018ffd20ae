"""Turn noisy readings along survey lines into a regular grid, with its uncertainty.

The centres, the width and the smoothing all come from the data. Writes gridding.png.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastbasis as fb


def field(east, north):
    return np.sin(east / 9) * np.cos(north / 7) + 2 * np.exp(
        -(np.hypot(east - 70, north - 20) ** 2) / 80
    )


rng = np.random.default_rng(0)
east = rng.uniform(0, 100, 200_000)
north = rng.choice(np.linspace(0, 60, 25), len(east)) + 0.6 * np.sin(east / 5)
survey = {
    "east": east,
    "north": north,
    "reading": field(east, north) + rng.normal(0, 0.3, len(east)),
}

model = fb.fit(fb.Gaussian(400), survey, "reading")

grid_east, grid_north = np.meshgrid(np.arange(101.0), np.arange(61.0))
nodes = {"east": grid_east.ravel(), "north": grid_north.ravel()}
grid = model.predict(nodes).reshape(grid_east.shape)
low, high = model.interval(nodes, kind="mean")

print(f"noise {model.sigma:.3f}, effective parameters {model.dof:.0f}")
print(f"grid error {np.sqrt(np.mean((grid - field(grid_east, grid_north)) ** 2)):.3f}")
print(f"typical 95% margin {np.median(high - low) / 2:.3f}")

figure, ax = plt.subplots(figsize=(8, 4.4), layout="constrained")
model.plot(survey, "reading", ax=ax).set_aspect("equal")
figure.savefig("gridding.png")
