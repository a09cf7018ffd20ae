"""One model of a survey: a detailed map, a season, a slope that changes by the hour, and sensors.

    python examples/map_and_terms.py [ROWS]

The resolution, the knots and the smoothing all come from the data. Writes map_and_terms.jpg, which
is the picture in the README.
"""

import argparse
from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

import fastbasis as fb

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("rows", type=int, nargs="?", default=500_000)
n_rows, rng = parser.parse_args().rows, np.random.default_rng(4)

# Each of 400 sensors wanders over a field that has detail at several scales.
field = sum(s**1.6 / 3 * gaussian_filter(rng.normal(size=(401, 241)), s) for s in (2, 5, 14))
sensor = np.arange(n_rows) * 400 // n_rows
heading = np.cumsum(rng.normal(0, 150 / n_rows**0.5, n_rows))
east = abs(np.cumsum(np.cos(heading)) * 12_000 / n_rows % 200 - 100)
north = abs(np.cumsum(np.sin(heading)) * 12_000 / n_rows % 120 - 60)
days, wind = rng.uniform(0, 1096, n_rows), rng.gamma(4, 1, n_rows)
survey = {
    "east": east,
    "north": north,
    "date": np.datetime64("2022-01-01") + (86400 * days).astype("timedelta64[s]"),
    "hour": 24 * (days % 1),
    "wind": wind,
    "sensor": sensor,
}
slope = -0.02 * np.exp(np.cos(2 * np.pi * (survey["hour"] - 14) / 24))
truth = map_coordinates(field, [4 * east, 4 * north], mode="nearest") + slope * wind
truth += days / 2000 + 0.15 * np.exp(np.sin(2 * np.pi * days / 365.25))
truth += rng.normal(0, 0.1, 400)[sensor]
survey["reading"] = truth + rng.normal(0, 0.3, n_rows)

basis = (
    fb.Surface().on("east", "north")
    + (fb.Linear() + fb.Fourier(3, timedelta(days=365.25))).on("date")
    + fb.Spline(period=24).on("hour") * fb.Linear().on("wind")
    + fb.Random().on("sensor")
)
model = fb.fit(basis, survey, "reading")
print(model.summary())

figure = plt.figure(figsize=(10, 5.5), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[3, 2])
(mean, std), terms = top.subplots(1, 2, sharey=True), bottom.subplots(1, 3)
model.plot(ax=[mean, *terms])
model.plot(inputs=("east", "north"), std=True, ax=std)
mean.set_title(f"A map from {n_rows:,} readings", loc="left")
std.set_title("Its standard deviation", loc="left")
for ax, title in zip(terms, ["Trend and season", "A varying slope", "Random effects"], strict=True):
    ax.set_title(title, loc="left")
figure.savefig("map_and_terms.jpg", dpi=90, pil_kwargs={"quality": 90})
