"""Predictions as lazy Dask arrays, with a block for each partition."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastbasis.bases.evaluation import Reader
from fastbasis.checks import require
from fastbasis.sources import Partitioned, Source, match_columns, open_source


def predict_lazily(model: Any, X: Any, return_std: bool, sample_weight: Any, offset: Any) -> Any:
    """`Model.predict`. Columns that do not match are an error now, not at `compute`."""
    keep = model.basis.named_columns
    source = open_source(X, None, sample_weight, offset=offset, targets=False, keep=keep)
    assert isinstance(source, Partitioned)
    reader = Reader(model.basis.terms, model.basis.schema)
    request = match_columns(reader.schema, source.schema, reader.request)
    blocks = source.map(partial(_predict, model.predict, return_std), request)
    stack = partial(_stacked, source.lengths or [np.nan] * len(blocks), np.shape(model.intercept))
    if return_std:
        return stack([block[0] for block in blocks]), stack([block[1] for block in blocks])
    return stack(blocks)


def _predict(predict: Callable[..., Any], return_std: bool, part: Source, number: int) -> Any:
    return predict(part, return_std, threads=1)


def _stacked(lengths: list[Any], row_shape: tuple[int, ...], blocks: list[Any]) -> Any:
    array = require("dask.array", "dask")
    return array.concatenate([
        array.from_delayed(block, (n_rows, *row_shape), np.float64)
        for block, n_rows in zip(blocks, lengths, strict=True)
    ])  # fmt: skip
