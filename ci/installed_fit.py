"""Check an installed copy of the package: its files, its version and one fit."""

import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

import fastbasis as fb

package = Path(fb.__file__).resolve().parent
assert package.is_relative_to(Path(sys.prefix).resolve()), f"imported from {package}"
assert (package / "py.typed").exists(), "py.typed is missing"
assert fb.__version__ == version("fastbasis")

x = np.linspace(-1, 1, 100_000)
model = fb.fit(fb.Polynomial(2), x, 1 + 2 * x + 3 * x**2)
np.testing.assert_allclose([model.intercept, *model.coef], [1, 2, 3])
np.testing.assert_allclose(model.predict([2.0]), [17])
print(f"fastbasis {fb.__version__} fits")
