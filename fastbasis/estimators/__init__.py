"""The scikit-learn estimators. `fastbasis` imports this when one is first asked for."""

from fastbasis.checks import require

require("sklearn", "sklearn")

from fastbasis.estimators.classifier import BasisClassifier  # noqa: E402
from fastbasis.estimators.features import BasisFeatures  # noqa: E402
from fastbasis.estimators.regressor import BasisRegressor  # noqa: E402

__all__ = ["BasisClassifier", "BasisFeatures", "BasisRegressor"]
