"""Ten noisy points from sin(2πx), fitted as in chapter 1 of Bishop's PRML.

A polynomial of degree 9 passes through every point and is wrong between them. Weight decay
tames it, and by default Gaussians choose their own. Writes curve_fitting.png.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastbasis as fb

rng = np.random.default_rng(3)
x, x_new = np.linspace(0, 1, 10), np.linspace(0, 1, 200)
t, truth = np.sin(2 * np.pi * x) + rng.normal(0, 0.25, 10), np.sin(2 * np.pi * x_new)

models = {
    "degree 3": fb.fit(fb.Polynomial(3), x, t),
    "degree 9": fb.fit(fb.Polynomial(9), x, t),
    "degree 9, weight decay": fb.fit(fb.Polynomial(9), x, t, alpha=1e-4),
    "9 Gaussians": fb.fit(fb.Gaussian(9), x, t),
}

figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharey=True, layout="constrained")
for ax, (name, model) in zip(axes.flat, models.items(), strict=True):
    error = np.sqrt(np.mean((model.predict(x_new) - truth) ** 2))
    print(f"{name:23} error {error:.3f}, largest weight {abs(model.coef).max():,.1f}")
    model.plot(x, t, ax=ax).get_legend().set_visible(ax is axes[1, 1])
    ax.plot(x_new, truth, "k:")
    ax.set(title=name, xlabel="x", ylabel="t", ylim=(-2, 2))
figure.savefig("curve_fitting.png")
