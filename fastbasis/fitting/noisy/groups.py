"""`fit(..., by=)` under noise that needs several passes: the rows are held, and sorted by group."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from fastbasis.bases import Basis
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.training import Training
from fastbasis.fitting.grouping import grouping_of, naming_group
from fastbasis.fitting.noisy import method_for, prepare_noisy
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.widths import Purpose
from fastbasis.gram.state import State
from fastbasis.memory import available_bytes
from fastbasis.model.grouped import GroupedModel
from fastbasis.noise.record import Noise
from fastbasis.sources import Chunk
from fastbasis.sources.sample import Sample, copied_rows, stacked

_BYTES_PER_VALUE = 24  # The rows stand in pieces, joined, and in one group's copy.


def fit_noisy_groups(
    asked: Basis, data: Dataset, by: object, settings: Settings, noise: Noise
) -> GroupedModel:
    basis, _ = prepare_noisy(asked, data, settings, noise, Purpose(is_grouped=True))
    empty = State.empty(basis, data.source.targets)
    checked = data.mapped(noise.family.check_targets)
    groups = checked.grouped(empty)
    grouping, keys = grouping_of(groups, by)
    models = {}
    for key, rows in _held(data, empty.training):
        with naming_group(key):
            fit = method_for(replace(data.silent(), source=rows), noise)(basis, settings, None)
        training = fit.training._replace(n_dropped=groups.dropped[key])
        models[key] = fit._replace(training=training).model()
    if failed := [key for key in keys if not models[key].converged]:
        others = f" and {len(failed) - 1:,} more" * (len(failed) > 1)
        problem = f"{models[failed[0]]._noise.problem} This was in the group {failed[0]!r}{others}."
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return GroupedModel(grouping, [models[key] for key in keys].__getitem__)


def _held(data: Dataset, training: Training) -> Iterator[tuple[Hashable, Sample]]:
    """Each label with its usable rows, in their order."""
    request = data.request_of(training)
    needed = _BYTES_PER_VALUE * data.count() * (training.form.reader.n_columns + 4)
    if needed > available_bytes():
        raise ValueError(
            f"Beside a family, sandwich errors or ar1, by= holds the rows in memory, and these "
            f"need {needed / 2**30:,.1f} GiB. Fit some of the groups at a time."
        )
    rows = stacked(data.reduce(request, functools.partial(_copies, training), operator.add))
    codes, labels = rows.group_labels
    places = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    for label, own in zip(labels.tolist(), places, strict=True):
        sample = Sample(data.source.schema, request, copied_rows(rows, own, targets=True))
        sample.targets = data.source.targets
        yield label, sample


def _copies(training: Training, partition: Partition) -> list[Chunk]:
    chunks = (chunk for chunk, _ in partition.usable(training) if chunk.n_rows)
    return [copied_rows(chunk, np.arange(chunk.n_rows), targets=True) for chunk in chunks]
