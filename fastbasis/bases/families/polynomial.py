"""`Constant`, `Linear` and `Polynomial`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import Scope, column_names, entry_names
from fastbasis.bases.facts import Facts, Learn, Needs
from fastbasis.bases.families.recurrences import FAMILIES, recurrence
from fastbasis.bases.family import Family, PolynomialForm
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import Recurrence
from fastbasis.kernels.steps.polynomials import Monomials, as_monomials, count_indices, list_indices


@functools.lru_cache(maxsize=16)
def _shared_monomials(
    n_inputs: int, degree: int, max_interaction: int | None, q: float
) -> Monomials:
    exponents = multi_indices(n_inputs, degree, max_interaction=max_interaction, q=q)
    exponents.setflags(write=False)
    return Monomials(exponents)


class _Polynomials(Family):
    """Functions that are defined by their multi-indices and a recurrence."""

    _documented = (*Family._documented, "exponents")

    @property
    def _symbol(self) -> str:
        """The letter of the polynomials of one input, such as "T". Powers have none."""
        return ""

    def _monomials(self) -> Monomials:
        return _shared_monomials(self.n_inputs, 1, None, 1.0)

    def _rule(self) -> Recurrence | None:
        return None

    @property
    def exponents(self) -> np.ndarray:
        """The multi-index of each function, a row each."""
        if self._size() is None:
            raise ValueError(
                f"The exponents of {self!r} depend on the number of inputs. Call .resolve(X) "
                f"first, or use multi_indices."
            )
        return self._monomials().exponents

    def as_polynomial(self) -> PolynomialForm:
        return PolynomialForm(self.exponents, self._rule())

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        rule = self._rule() or recurrence("power", len(inputs), self.exponents.max(initial=0))
        self._monomials().fill(program, inputs, outputs, rule, wrt)

    def labels(self, inputs: Sequence[str]) -> list[str]:
        def label(name: str, power: int) -> str:
            if self._symbol:
                return f"{self._symbol}{power}({name})"
            return name if power == 1 else f"{name}^{power}"

        return [
            " ".join(label(inputs[axis], power) for axis, power in monomial) or "1"
            for monomial in as_monomials(self.exponents)
        ]


class Constant(_Polynomials):
    """The function 1. A model has an intercept already: this is for products and for penalties."""

    def __init__(self) -> None:
        self._define()

    def count(self, n_inputs: int) -> int:
        return 1

    def _monomials(self) -> Monomials:
        return Monomials(np.zeros((1, 0), np.intp))

    @property
    def _fixed_inputs(self) -> int:
        return 0

    def _size(self, n_inputs: int | None = None) -> int:
        return 1

    def _mentioned(self) -> Iterator[int | str]:
        return iter(())

    def _inputs_in(self, scope: Scope) -> Scope:
        return scope._replace(columns=())

    def learned(self, scope: Scope, learn: Learn | None) -> Self:
        return self.stamped(scope.schema())  # It reads none of the columns, but accepts them.


class Linear(_Polynomials):
    """Each input itself."""

    is_linear = True

    def __init__(self) -> None:
        self._define()

    def count(self, n_inputs: int) -> int:
        return n_inputs


class Polynomial(_Polynomials):
    """∏ pₖ(xᵢ) for every multi-index of total degree 1 to `degree`, in scikit-learn's order.

    Args:
        family: "power" (xᵏ); "chebyshev" or "legendre", on `bounds`; "hermite", probabilists'.
        bounds: (low, high), each a number or one per input. None takes the range of the data.
        max_interaction: The most inputs in one function.
        q: Below 1, keep only multi-indices whose q-norm is at most `degree`.
        orthonormal: Scale to unit variance under the family's weight, as a probability density.
        exponents: Exactly these multi-indices, one a row, instead of a degree.

    >>> Polynomial(2)([[2, 3]])
    array([[2., 3., 4., 6., 9.]])
    """

    degree: int | None
    family: str
    bounds: tuple[arguments.Scale, arguments.Scale] | None
    max_interaction: int | None
    q: float
    orthonormal: bool

    def __init__(
        self,
        degree: int | None = None,
        *,
        family: str = "power",
        bounds: Any = None,
        max_interaction: int | None = None,
        q: float = 1.0,
        orthonormal: bool = False,
        exponents: Any = None,
    ) -> None:
        inputs = self.name_inputs(column_names(exponents) or entry_names(bounds))
        if exponents is not None:
            if (degree, max_interaction, q) != (None, None, 1.0):
                raise ValueError(
                    "exponents lists the functions: leave out degree, max_interaction and q."
                )
            exponents = checked_exponents(exponents)
        elif degree is None:
            raise TypeError("Polynomial needs a degree, or exponents.")
        else:
            degree, max_interaction, q = checked_truncation(degree, max_interaction, q)
        kind = FAMILIES[checks.choice("family", family, FAMILIES)]
        if bounds is not None and not kind.bounded:
            raise ValueError(
                f'bounds is for the families "chebyshev" and "legendre", not {family!r}.'
            )
        if checks.flag("orthonormal", orthonormal) and family == "power":
            raise ValueError('Powers cannot be orthonormal. Try family="legendre".')
        self._define(
            degree=degree,
            family=family,
            bounds=None if bounds is None else arguments.bounds(bounds, inputs),
            max_interaction=max_interaction,
            q=q,
            orthonormal=bool(orthonormal),
            exponents=exponents,
        )
        arguments.check_size(self, self.count(self.n_inputs))

    @property
    def _symbol(self) -> str:
        return FAMILIES[self.family].symbol

    def implied_inputs(self) -> int | None:
        low, high = self.bounds or (0.0, 0.0)
        return arguments.inputs_implied_by(exponents=self.arguments["exponents"], bounds=low + high)

    def count(self, n_inputs: int) -> int:
        if self.degree is None:
            return len(self.arguments["exponents"])
        return count_exponents(n_inputs, self.degree, self.max_interaction, self.q)

    def needs(self) -> Needs:
        return Needs(ranges=FAMILIES[self.family].bounded and self.bounds is None)

    def learn(self, facts: Facts) -> Self:
        return self.replace(bounds=facts.bounds())

    def _monomials(self) -> Monomials:
        if self.degree is None:
            return Monomials(self.arguments["exponents"])
        return _shared_monomials(self.n_inputs, self.degree, self.max_interaction, self.q)

    def _rule(self) -> Recurrence | None:
        if self.family == "power":
            return None
        low, high = self.bounds or (-1.0, 1.0)
        shift, scale = (low + high) / 2, (high - low) / 2
        degree = self.exponents.max(initial=0)
        return recurrence(self.family, self.n_inputs, degree, shift, scale, self.orthonormal)


MAX_DEGREE = 1000
_MAX_EXPONENTS = 400_000_000  # Entries in an array of multi-indices.
_QUICKLY_COUNTED = 30  # Up to this degree, for any q and any number of inputs.
_MAX_COUNTED = 1_000_000


def checked_truncation(degree: Any, max_interaction: Any, q: Any) -> tuple[int, int | None, float]:
    degree = checks.count("degree", degree, least=0)
    if degree > MAX_DEGREE:
        raise ValueError(f"degree must be at most {MAX_DEGREE}, not {degree}. Try a Spline.")
    if not isinstance(q, Real) or not 0 < float(q) <= 1:
        raise ValueError(f"q must be a number above 0 and at most 1, not {q!r}.")
    most = None if max_interaction is None else checks.count("max_interaction", max_interaction)
    return degree, most, float(q)


def _describe(n_inputs: int, degree: int) -> str:
    return f"A polynomial of degree {degree} in {n_inputs:,} inputs"


@functools.lru_cache(maxsize=256)
def count_exponents(n_inputs: int, degree: int, max_interaction: int | None, q: float) -> int:
    """The number of multi-indices. It refuses a set so large that even counting would be slow."""
    most = min(n_inputs, max_interaction or degree, math.ceil(degree**q))
    if q < 1 and degree > _QUICKLY_COUNTED:
        for size in range(2, most + 1):
            # With so many inputs in a term, the set holds every multi-index up to this degree.
            whole = int(degree * size ** (1 - 1 / q))
            if math.comb(whole + size, size) > _MAX_COUNTED:
                least = f"at least {count_indices(n_inputs, whole, size, 1.0):,}"
                what = _describe(n_inputs, degree)
                raise arguments.too_large(what, least, arguments.MAX_FUNCTIONS)
    return count_indices(n_inputs, degree, most, q)


def multi_indices(
    n_inputs: int, degree: int, *, max_interaction: int | None = None, q: float = 1.0
) -> np.ndarray:
    """The (M, D) exponents of `Polynomial`: every multi-index of total degree 1 to `degree`.

    >>> multi_indices(2, 2).tolist()
    [[1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    """
    n_inputs = checks.count("n_inputs", n_inputs)
    limits = checked_truncation(degree, max_interaction, q)
    size = count_exponents(n_inputs, *limits)
    arguments.check_size(_describe(n_inputs, degree), size, _MAX_EXPONENTS // n_inputs)
    return list_indices(n_inputs, *limits)


def checked_exponents(exponents: Any) -> np.ndarray:
    values = arguments.numbers("exponents", exponents, (1, 2))
    if (values != values.round()).any() or values.min() < 0 or values.max() > MAX_DEGREE:
        raise ValueError(f"exponents must be integers from 0 to {MAX_DEGREE}.")
    integers = values.astype(np.intp).reshape(len(values), -1)
    integers.setflags(write=False)
    return integers
