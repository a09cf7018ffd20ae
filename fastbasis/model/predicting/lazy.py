"""Lazy predictions for Dask data: arrays for an array, and for a frame, series with its index."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastbasis.bases.evaluation import Reader
from fastbasis.checks import require
from fastbasis.sources import Partitioned, Source, is_dask, match_columns, open_source
from fastbasis.sources.from_dask import is_dask_array


def predict_lazily(model: Any, X: Any, return_std: bool, sample_weight: Any, **own: Any) -> Any:
    """A model's `predict`, with its `offset` and, if it has groups, its `by`.

    Columns that do not match are an error now, not at `compute`.
    """
    keep = model.basis.named_columns
    roles: dict[str, Any] = {
        "offset": own.get("offset"),
        "groups": own.get("by"),
        "groups_title": "by",
    }
    source = open_source(X, None, sample_weight, targets=False, keep=keep, **roles)
    assert isinstance(source, Partitioned)
    reader = Reader(model.basis.terms, model.basis.schema)
    request = match_columns(reader.schema, source.schema, reader.request)
    if not is_dask_array(X) and all(
        _follows_rows(v, source) for v in (sample_weight, *own.values())
    ):
        return _mapped(model, X, return_std, sample_weight, own)
    blocks = source.map(partial(_predict, model.predict, return_std), request)
    if is_dask_array(X):
        unknown = [np.nan] * len(blocks)
        stack = partial(_stacked, source.lengths or unknown, _no_rows(model).shape[1:])
    else:
        stack = partial(_indexed_like, X, model)
    if return_std:
        return stack([block[0] for block in blocks]), stack([block[1] for block in blocks])
    return stack(blocks)


def _predict(predict: Callable[..., Any], return_std: bool, part: Source, number: int) -> Any:
    return predict(part, return_std=return_std, threads=1)


def _follows_rows(value: Any, source: Partitioned) -> bool:
    """True for None, a number, a column's name, or a series that is cut as the frame is."""
    if is_dask(value):
        return source.is_cut_alike and not is_dask_array(value)
    return value is None or isinstance(value, str) or np.isscalar(value)


def _mapped(model: Any, X: Any, return_std: bool, weights: Any, own: dict[str, Any]) -> Any:
    """Dask keeps rows in step through merges and shuffles only for its own `map_partitions`.

    The frame is mapped whole, since Dask partitions and numbers a selection of columns otherwise.
    """
    frames = require("dask.dataframe", "dask")
    shared = require("dask", "dask").delayed(model, traverse=False)  # One task holds the model.
    run = partial(frames.map_partitions, _mean_or_std, X, shared, meta=_blank(model, X))
    roles = own.get("offset"), own.get("by")
    mean = run(False, None, *roles)
    return (mean, run(True, weights, *roles)) if return_std else mean


def _mean_or_std(part: Any, model: Any, is_std: bool, weights: Any, offset: Any, by: Any) -> Any:
    groups = {} if by is None else {"by": by}
    values = model.predict(
        part, return_std=is_std, sample_weight=weights, offset=offset, threads=1, **groups
    )
    return _labelled(values[1] if is_std else values, part, model.target_names)


def _indexed_like(X: Any, model: Any, blocks: list[Any]) -> Any:
    label = require("dask", "dask").delayed(_labelled)
    pairs = zip(blocks, X.to_delayed(optimize_graph=False), strict=True)
    parts = [label(block, part, model.target_names) for block, part in pairs]
    return require("dask.dataframe", "dask").from_delayed(parts, _blank(model, X), X.divisions)


def _no_rows(model: Any) -> np.ndarray:
    targets = model._training.targets
    return targets.shaped(np.empty((0, targets.n_columns)))


def _blank(model: Any, X: Any) -> Any:
    return _labelled(_no_rows(model), X._meta, model.target_names)


def _labelled(values: np.ndarray, part: Any, names: tuple[str, ...] | None) -> Any:
    pandas = require("pandas", "dask")
    if values.ndim == 1:
        return pandas.Series(values, part.index)
    return pandas.DataFrame(values, part.index, names and list(names))


def _stacked(lengths: list[Any], row_shape: tuple[int, ...], blocks: list[Any]) -> Any:
    array = require("dask.array", "dask")
    return array.concatenate([
        array.from_delayed(block, (n_rows, *row_shape), np.float64)
        for block, n_rows in zip(blocks, lengths, strict=True)
    ])  # fmt: skip
