"""How targets scatter about their mean: the families of noise, on plain arrays.

Glossary:

- The *predictor* η is the intercept, plus the basis times its coefficients, plus any offset.
- The *link* takes a mean to its predictor.
- A row's *deviance* is twice the log likelihood that it loses against a perfect fit, times the
  *scale*. For Gaussian noise these are the squared residual and the variance.
- A row's *score* and *curvature* are the slope of −deviance/2 by η, and minus its second slope.
  Its *information* is the expected curvature.
- *Shapes* are a family's own parameters, such as the degrees of freedom of Student's t.
"""

from fastbasis.checks import choice
from fastbasis.noise.counts import Binomial, NegativeBinomial, Poisson
from fastbasis.noise.likelihood import Likelihood, Normal
from fastbasis.noise.measurements import Gamma, Student

FAMILIES: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Normal, Binomial, Poisson, NegativeBinomial, Gamma, Student)
}


def family_named(name: object) -> Likelihood:
    return FAMILIES[choice("family", name, list(FAMILIES))]()


__all__ = ["FAMILIES", "Likelihood", "Normal", "family_named"]
