"""B, the sum of the outer products of the rows' scores, or of each cluster's total score."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.gram.state import State
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.steps.matrix import allocate_zeros
from fastbasis.sources import Chunk, find_labels
from fastbasis.sources.labels import label_array

_BLOCK_VALUES = 1 << 21
_MOST_VALUES = 1 << 24  # Of the clusters' sums in one pass. More clusters take more passes.


class Scores(NamedTuple):
    """It gives a chunk's inputs, each row's weight times its residual, and that weight."""

    training: Training
    coef: np.ndarray
    rows_of: Callable[[Chunk], Rows]

    def __call__(self, chunk: Chunk) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        rows = self.rows_of(chunk)
        inputs, targets, weights = rows.split(self.training.form.reader.n_columns)
        residuals = targets - self.training.design().matvec(rows, self.coef)
        return inputs, weights * residuals[:, 0], weights


def by_rows(scores: Scores, data: Dataset, root: np.ndarray) -> np.ndarray:
    """rootᵀ·B·root. B is the Gram matrix of the rows, with their squared scores as weights."""
    read = functools.partial(_read_rows, scores)
    state = data.reduce(data.request_of(scores.training), read, State.merged)
    return linalg.product(root.T, state.rescaled(scores.training.scaling).sums.times(root))


def _read_rows(scores: Scores, partition: Partition) -> State:
    state = State.empty(scores.training.basis, scores.training.targets)
    for chunk, _ in partition.usable(scores.training):
        if chunk.n_rows:
            inputs, values, _ = scores(chunk)
            last = np.column_stack([np.zeros(len(values)), np.square(values)])
            state = state.with_finite_rows(Rows([*inputs, last], True))
    return state.flushed()


def cluster_labels(training: Training, data: Dataset) -> np.ndarray:
    read = functools.partial(_read_labels, training)
    labels = label_array(list(data.silent().reduce(data.request_of(training), read, operator.or_)))
    if len(labels) < 2:
        raise ValueError(
            "Clustered errors need two or more clusters, and dozens to be reliable, but all rows "
            "have the same label. Give smaller clusters."
        )
    return labels


def by_clusters(
    labels: np.ndarray, scores: Scores, data: Dataset, root: np.ndarray
) -> tuple[np.ndarray, float]:
    """rootᵀ·B·root, and the share of a typical cluster's mean error that the fit takes up."""
    meat, leverage = np.zeros((root.shape[1],) * 2), 0.0
    # Of the constant's column, the clusters' sums give their weights.
    coef = np.column_stack([root, np.eye(len(root), 1)])
    for some in np.array_split(labels, -(-2 * len(labels) * coef.shape[1] // _MOST_VALUES)):
        read = functools.partial(_read_clusters, scores, coef, some)
        totals, functions = data.reduce(data.request_of(scores.training), read, operator.add)
        meat += linalg.cross(totals[:-1].T)
        leverage += (np.square(functions[:-1]).sum(axis=0) / functions[-1]).sum()
    return meat, leverage / len(labels)


def _read_labels(training: Training, partition: Partition) -> dict[object, None]:
    labels: dict[object, None] = {}
    for chunk, _ in partition.usable(training):
        codes, values = chunk.group_labels
        labels |= dict.fromkeys(values[np.bincount(codes, minlength=len(values)) > 0].tolist())
    return labels


def _read_clusters(
    scores: Scores, coef: np.ndarray, labels: np.ndarray, partition: Partition
) -> np.ndarray:
    """(Φ·coef)ᵀ times the scores, and times the weights, over each of these clusters."""
    design = scores.training.design()
    sums, program = np.zeros((2, coef.shape[1], len(labels))), Program(design.form.reader.n_columns)
    slots = allocate_zeros(program, coef.shape[1])
    design.functions.add_matvec(program, coef, slots)
    step = max(256, _BLOCK_VALUES // len(slots))
    for chunk, _ in partition.usable(scores.training):
        owners = find_labels(labels, chunk.group_labels.values)[chunk.group_labels.codes]
        if not (is_wanted := owners >= 0).any():
            continue
        inputs, *vectors = scores(chunk if is_wanted.all() else chunk.take(is_wanted))
        rows, owners = Rows(inputs or [np.empty((len(vectors[0]), 0))], False), owners[is_wanted]
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            values = np.empty((len(owners[part]), len(slots)), order="F")
            evaluate(program, rows[part].blocks, Output(slots[0], values))
            for own, vector in zip(sums, vectors, strict=True):
                for total, column in zip(own, values.T, strict=True):
                    np.add.at(total, owners[part], column * vector[part])
    return sums
