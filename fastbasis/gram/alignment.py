"""Statistics of the same functions, from tables whose columns stood in different orders."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.training import Training
from fastbasis.design.working import WorkingForm


def aligned(given: Training, wanted: Training) -> tuple[Training, np.ndarray, list[int]]:
    """`given` in the column order of `wanted`; and its functions and targets in that order.

    Columns go by name where both sides have names, and otherwise by position.
    """
    inputs, functions = _places(wanted.form, given.form)
    named = wanted.targets.places_in(given.targets, "the other statistics")
    targets = named or list(range(given.targets.n_columns))
    places = np.append(inputs, np.add(len(inputs), targets))
    (weight, *columns), (shift, scale, chebyshev, target_shift) = given.columns, given.scaling
    training = given._replace(
        basis=wanted.basis,
        targets=wanted.targets,
        form=wanted.form,
        columns=ColumnSummary(weight, *(np.take(part, places) for part in columns)),
        scaling=Scaling(shift[inputs], scale[inputs], chebyshev[inputs], target_shift[targets]),
    )
    return training, functions, targets


def _places(wanted: WorkingForm, given: WorkingForm) -> tuple[np.ndarray, np.ndarray]:
    """Where each numeric input and each working function of one form stands in the other."""
    if wanted.reader.reads_like(given.reader):
        return np.arange(len(wanted.degrees)), np.arange(wanted.size)
    names = wanted.reader.schema.names, given.reader.schema.names
    if names[0] and names[1]:
        own, theirs = _functions_by_name(wanted, names[0]), _functions_by_name(given, names[1])
        if own.keys() == theirs.keys():
            read = {names[1][c]: place for place, c in enumerate(given.reader.request.numbers)}
            inputs = [read[names[0][column]] for column in wanted.reader.request.numbers]
            functions = np.empty(wanted.size, np.intp)
            for key, places in own.items():
                functions[places] = theirs[key]
            return np.array(inputs, np.intp), functions
    raise ValueError(
        f"These statistics read different columns, or give them different functions: {names[0]} "
        f"and {names[1]}. Resolve the basis on one table first, or name its columns with .on(...)."
    )


def _functions_by_name(form: WorkingForm, names: Sequence[str]) -> dict[Hashable, np.ndarray]:
    """The places of the working functions that share a polynomial, by their inputs' names."""
    places: dict[Hashable, np.ndarray] = {}
    for block in form.blocks:
        inputs = [tuple(names[column] for column in factor.columns) for factor in block.factors]
        axes = sorted(range(len(inputs)), key=inputs.__getitem__)
        factors = tuple((block.factors[axis].functions, inputs[axis]) for axis in axes)
        for monomial, own in zip(block.numbers, block.indices(), strict=True):
            polynomial = frozenset((names[column], power) for column, power in monomial)
            places[polynomial, factors] = own.transpose(axes).ravel()
    return places
