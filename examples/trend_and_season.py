"""A smooth trend and a yearly cycle, fitted on dates and carried across a gap in the record.

Writes trend_and_season.png.
"""

from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np

import fastbasis as fb

rng = np.random.default_rng(1)
dates = np.arange("2016-01", "2025-01", 4, dtype="datetime64[D]")
dates = dates[(dates < np.datetime64("2020-03")) | (dates > np.datetime64("2021-09"))]
years = (dates - dates[0]) / np.timedelta64(1, "D") / 365.25
trend = 20 + 0.7 * years + 1.8 * np.sin(0.9 * years)
season = 1.5 * np.sin(2 * np.pi * years) + 0.6 * np.cos(4 * np.pi * years)
record = {"date": dates, "level": trend + season + rng.normal(0, 0.7, len(dates))}

model = fb.fit(fb.Spline() + fb.Fourier(3, timedelta(days=365.25)), record, "level")
print(model.summary())

fitted_trend = model.predict_terms(record)["Spline(date)"]
print(f"\ntrend error {np.std(fitted_trend - trend):.3f}")
low, high = model.interval({"date": [np.datetime64("2025-06-01")]})
print(f"on 1 June 2025, expect {low[0]:.1f} to {high[0]:.1f}")

figure, ax = plt.subplots(figsize=(9, 3.5), layout="constrained")
model.plot(record, "level", ax=ax)
figure.savefig("trend_and_season.png")
