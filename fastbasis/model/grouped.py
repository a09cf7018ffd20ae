"""`GroupedModel`: a model for each label."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.design.training import Training
from fastbasis.kernels.threads import limited_to
from fastbasis.model.model import Model
from fastbasis.model.other_noise import model_from_document
from fastbasis.model.reports.tables import Summary, abridged, row_limit, rows_used
from fastbasis.sources import Chunk, Kind, Source, find_labels, is_dask, open_source, to_seconds
from fastbasis.sources.chunk import rows_per_chunk
from fastbasis.sources.labels import as_labels
from fastbasis.sources.source import OneChunk
from fastbasis.storage import archive
from fastbasis.storage.documents import basis_from_document, basis_to_document

_TIME_UNITS = {"time": "datetime64[us]", "duration": "timedelta64[us]"}


class Grouping(NamedTuple):
    """What `by=` found."""

    labels: list[Any]  # Sorted. Dates and durations are in seconds.
    kind: Kind
    column: str | None  # If `by` named one.
    n_dropped: int  # With the rows that had no label.

    def shown(self, labels: list[Any]) -> list[Hashable]:
        """Labels as users know them."""
        if self.kind not in _TIME_UNITS:
            return labels
        return np.round(np.multiply(labels, 1e6)).astype(_TIME_UNITS[self.kind]).tolist()


class GroupedModel(Mapping[Any, Model]):
    """A mapping from each label to its `Model`, from `fit(..., by=)`. The labels are sorted.

    >>> import fastbasis as fb
    >>> models = fb.fit(fb.Linear(), [0, 1, 0, 1], [0, 1, 5, 3], by=["a", "a", "b", "b"])
    >>> models.predict([2, 2], by=["b", "a"]).round(9)
    array([1., 2.])
    """

    def __init__(self, grouping: Grouping, model_at: Callable[[int], Model]) -> None:
        self._grouping, self._model_at = grouping, functools.cache(model_at)
        self._places = {label: n for n, label in enumerate(grouping.shown(grouping.labels))}

    def __getitem__(self, label: Any) -> Model:
        if (place := self._places.get(label)) is None and self._grouping.kind in _TIME_UNITS:
            with suppress(TypeError):  # A date has many spellings.
                place = self._places.get(self._grouping.shown([to_seconds(label)[0]])[0])
        if place is None:
            raise KeyError(self._unknown(label))
        return self._model_at(place)

    def __getattr__(self, name: str) -> Any:
        is_of_one = not name.startswith("_") and hasattr(Model, name)
        hint = f" Each group's model has it: models[label].{name}." * is_of_one
        raise AttributeError(f"A GroupedModel has no {name!r}.{hint}")

    def __contains__(self, label: Any) -> bool:
        return label in self._places or super().__contains__(label)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _unknown(self, label: Any) -> str:
        known = ", ".join(map(repr, list(self)[:5])) + ", ..." * (len(self) > 5)
        return f"No group has the label {label!r}. The {len(self):,} in training were {known}"

    @property
    def _training(self) -> Training:
        """The first group's record, which has the basis and the targets that all of them share."""
        return self._model_at(0)._training

    @property
    def basis(self) -> Basis:
        """The resolved basis, which is the same for every group."""
        return self._training.basis

    @property
    def target_names(self) -> tuple[str, ...] | None:
        return self._training.targets.names

    @property
    def by(self) -> str | None:
        """The name of the column of labels, if they came from one."""
        return self._grouping.column

    @property
    def n_rows(self) -> int:
        return sum(model.n_rows for model in self.values())

    @property
    def n_dropped(self) -> int:
        return self._grouping.n_dropped

    def summary(self, max_rows: int | None = 60) -> Summary:
        """A table with a row for each group. With several targets it shows the first."""
        limit = row_limit(max_rows)
        labels, first = list(self), self._model_at(0)

        def row(place: int) -> tuple[str, ...]:
            model = self._model_at(place)
            dof, r2, sigma = (np.ravel(value)[0] for value in (model.dof, model.r2, model.sigma))
            figures = f"{model.n_rows:,}", f"{dof:.2f}", f"{r2:.6f}", f"{sigma:.5g}"
            return str(labels[place]), *figures

        terms = " + ".join(term.label for term in first.terms)
        header = (self.by or "group", "rows", "effective dof", "R²", "sigma")
        return Summary((
            f"{first.target_labels[0]} ~ {terms}",
            f"{len(self):,} groups, {rows_used(self.n_rows, self.n_dropped)}",
            abridged(header, range(len(labels)), row, limit),
        ))  # fmt: skip

    def plot(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """Draw the panels of `Model.plot` for each group, with its own rows if they are given."""
        from fastbasis.plotting import plot_model

        return plot_model(self, X, y, **options)

    # New rows

    def predict(
        self,
        X: Any,
        by: Any = None,
        *,
        return_std: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        threads: int | None = None,
    ) -> Any:
        """`Model.predict`, by the model of each row's label. A row without a label gives NaN.

        `by` is labels or the name of their column. Left out, it is the column of training. Dask
        input gives lazy Dask results.
        """
        if is_dask(X):
            from fastbasis.model.predicting.lazy import predict_lazily

            by, offset = self._labels_from(by), self._model_at(0)._offset(offset)
            return predict_lazily(self, X, return_std, sample_weight, by=by, offset=offset)
        source = self._open(X, by, sample_weight, offset)
        call = functools.partial(Model.predict, return_std=return_std)
        results = self._by_group(source, call, 1 + bool(return_std), threads)
        return results if return_std else results[0]

    def interval(
        self,
        X: Any,
        by: Any = None,
        *,
        level: float = 0.95,
        kind: str = "observation",
        sample_weight: Any = None,
        offset: Any = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, ...]:
        """`Model.interval`, by the model of each row's label."""
        call = functools.partial(type(self._model_at(0)).interval, level=level, kind=kind)
        return self._by_group(self._open(X, by, sample_weight, offset), call, 2, threads)

    def _labels_from(self, by: Any) -> Any:
        """`by`, or else the column of training."""
        by = self.by if by is None else by
        if by is None or isinstance(by, bool):
            raise ValueError("Give by=, a label for each row or the name of their column.")
        return by

    def _open(self, X: Any, by: Any, sample_weight: Any, offset: Any) -> Source:
        if isinstance(X, Source):
            return X
        roles = {"groups": self._labels_from(by), "offset": self._model_at(0)._offset(offset)}
        keep = self.basis.named_columns
        return open_source(
            X, None, sample_weight, groups_title="by", targets=False, keep=keep, **roles
        )

    def _by_group(
        self, source: Source, call: Callable[..., Any], n_results: int, threads: int | None
    ) -> tuple[np.ndarray, ...]:
        """The arrays that `call(model, rows)` gives for each group, in the order of the rows."""
        reader, targets = self._training.form.reader, self._training.targets
        parts = [np.empty((n_results, 0, targets.n_columns))]
        step = rows_per_chunk(reader.n_columns + 2)
        with limited_to(threads):
            for chunk in (piece for whole in reader.chunks(source) for piece in whole.pieces(step)):
                parts.append(np.full((n_results, chunk.n_rows, targets.n_columns), np.nan))
                for model, rows in self._split(chunk):
                    results = call(model, OneChunk(source, chunk.take(rows)))
                    parts[-1][:, rows] = np.reshape(results, (n_results, len(rows), -1))
        return tuple(map(targets.shaped, np.concatenate(parts, axis=1)))

    def _split(self, chunk: Chunk) -> Iterator[tuple[Model, np.ndarray]]:
        """The model of each label in a chunk, and the positions of its rows there."""
        given = chunk.group_labels
        counts = np.bincount(given.codes + 1)  # A missing label comes first.
        codes, small = np.flatnonzero(counts), np.min_scalar_type(len(counts))
        order = np.argsort((given.codes + 1).astype(small), kind="stable")
        groups = np.split(order, counts[codes].cumsum()[:-1])[int(codes[0] == 0) :]
        labels = given.values[codes[codes > 0] - 1]
        places = find_labels(self._levels, labels)
        if (places < 0).any():
            new = int(np.argmin(places))
            as_given = self._grouping._replace(kind=chunk.origin.group_kind)
            [label] = as_given.shown([labels.item(new)])
            raise ValueError(
                f"{self._unknown(label)}. It is in {chunk.describe_row(groups[new][0])}. Leave "
                f"such rows out, or fit again with rows of that group."
            )
        return zip(map(self._model_at, places.tolist()), groups, strict=True)

    @functools.cached_property
    def _levels(self) -> np.ndarray:
        return as_labels(np.array(self._grouping.labels, object)).values

    # Files and pickles

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        models = [model._document(for_file=False) for model in self.values()]
        return {
            "kind": "groups",
            "basis": basis_to_document(self.basis) if for_file else self.basis,
            "grouping": self._grouping._asdict(),
            "models": [own | {"tally": own["tally"] | {"basis": None}} for own in models],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `fastbasis.load`, all or nothing."""
        archive.write(path, self._document(for_file=True))

    def __getstate__(self) -> dict[str, Any]:
        return self._document(for_file=False)

    def __setstate__(self, document: dict[str, Any]) -> None:
        basis = basis_from_document(document["basis"])
        models = [
            model_from_document(own | {"tally": own["tally"] | {"basis": basis}})
            for own in document["models"]
        ]
        GroupedModel.__init__(self, Grouping(**document["grouping"]), models.__getitem__)

    def __repr__(self) -> str:
        return f"<GroupedModel of {self.basis!r}, fitted to {len(self):,} groups>"
