"""A basis, flattened: a list of terms, each a product of functions of some columns."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from types import UnionType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbasis.sources import Schema

if TYPE_CHECKING:
    from fastbasis.bases.family import Family


class Factor(NamedTuple):
    """Functions, and the positions of their inputs in a schema."""

    functions: Family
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

    def has(self, kind: type | UnionType) -> bool:
        """Whether the functions of some factor are of this class."""
        return any(isinstance(factor.functions, kind) for factor in self.factors)

    @property
    def columns(self) -> tuple[int, ...]:
        """The columns of all its factors, each once."""
        return tuple(dict.fromkeys(column for factor in self.factors for column in factor.columns))

    @property
    def support(self) -> int:
        """How many of its functions may be non-zero at a row."""
        return math.prod(factor.functions.support for factor in self.factors)

    def names(self, schema: Schema) -> list[str]:
        """The names of its functions, in the order of `places.ravel()`."""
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


def terms_by_label(terms: Sequence[Term], schema: Schema) -> dict[str, Term]:
    return dict(zip(term_labels(terms, schema), terms, strict=True))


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
