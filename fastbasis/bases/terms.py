"""A basis, flattened: a list of terms, each a product of functions of some columns."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastbasis.bases.contract import Functions, LocalFunctions
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.stencils import Stencil, expand, outer
from fastbasis.sources import Schema


class Factor(NamedTuple):
    """Functions, and the positions of their inputs in a schema."""

    functions: Functions
    columns: tuple[int, ...]

    def input_names(self, schema: Schema) -> list[str]:
        return [schema.name(column) for column in self.columns]

    def label(self, schema: Schema) -> str:
        names = self.input_names(schema)
        shown = names if len(names) <= 8 else [names[0], "...", names[-1]]
        return f"{type(self.functions).__name__}({', '.join(shown)})"


class Term(NamedTuple):
    """`places[i, j, ...]` is where the product of functions i, j, ... stands in the basis."""

    factors: tuple[Factor, ...]
    places: np.ndarray

    @property
    def columns(self) -> tuple[int, ...]:
        """Those of all its factors, each once."""
        return tuple(dict.fromkeys(column for factor in self.factors for column in factor.columns))

    def names(self, schema: Schema) -> list[str]:
        """In the order of `places.ravel()`."""
        labels = (factor.functions.labels(factor.input_names(schema)) for factor in self.factors)
        return functools.reduce(
            lambda slow, fast: [f"{a} * {b}" for a in slow for b in fast], labels
        )


def numbered_repeats(names: Iterable[str]) -> list[str]:
    """The names, with " #2", " #3" and so on after those that came before."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def term_labels(terms: Sequence[Term], schema: Schema) -> list[str]:
    """A distinct name for each term, such as "Spline(lon) * Spline(lat)"."""
    return numbered_repeats(" * ".join(f.label(schema) for f in term.factors) for term in terms)


def split_linear(terms: Sequence[Term]) -> list[Term]:
    """The same terms, with `Linear` as one for each input."""
    split = []
    for term in terms:
        (functions, columns), *others = term.factors
        if functions.is_linear and not others:
            split += [
                Term((Factor(functions, (c,)),), term.places[i : i + 1])
                for i, c in enumerate(columns)
            ]
        else:
            split.append(term)
    return split


class BoundFactor(NamedTuple):
    """Functions, the slots that they read, and the input to differentiate by, if any."""

    functions: Functions
    inputs: np.ndarray
    wrt: int | None = None

    def stencil(self, program: Program) -> Stencil:
        key = (self.functions, self.inputs.tobytes(), self.wrt)
        return program.once(key, lambda: self.functions.stencil(program, self.inputs, self.wrt))


def is_sparse(factors: Sequence[Factor | BoundFactor]) -> bool:
    return any(isinstance(factor.functions, LocalFunctions) for factor in factors)


def product_stencil(
    program: Program, factors: Sequence[BoundFactor], out: np.ndarray | None = None
) -> Stencil:
    """Add steps for the non-zeros of a product. The last factor's index runs fastest."""
    sizes = [factor.functions.size for factor in factors]
    stencils = [
        factor.stencil(program).renumbered(np.arange(sizes[index]) * math.prod(sizes[index + 1 :]))
        for index, factor in enumerate(factors)
    ]
    if is_sparse(factors):  # The widest goes fastest, for long runs of neighbouring values.
        stencils.sort(key=lambda stencil: len(stencil.values))
    product = stencils[0]
    for stencil in stencils[1:]:
        given = out is not None and stencil is stencils[-1]
        slots = out if given else program.allocate(len(product.values) * len(stencil.values))
        product = outer(program, product, stencil, np.asarray(slots))
    return product


def fill_product(program: Program, factors: Sequence[BoundFactor], outputs: np.ndarray) -> None:
    """Add steps that put each function of a product in its output slot."""
    if len(factors) == 1:
        factors[0].functions.fill(program, factors[0].inputs, outputs, factors[0].wrt)
    elif is_sparse(factors):
        expand(program, product_stencil(program, factors), outputs)
    else:
        product_stencil(program, factors, outputs)
