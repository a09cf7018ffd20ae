"""Reads arrays, tables, files and streams as chunks of floats and label codes."""

from fastbasis.sources.chunk import (
    Chunk,
    Kind,
    Labels,
    Missing,
    OrderedLabels,
    Request,
    Schema,
    Targets,
)
from fastbasis.sources.columns import find_columns, match_columns
from fastbasis.sources.csv.options import CSV
from fastbasis.sources.from_dask import Partitioned, is_dask
from fastbasis.sources.labels import find_labels, in_level_order, label_array, natural_labels
from fastbasis.sources.missing import check_missing, screen, weights_are_positive
from fastbasis.sources.opening import open_source
from fastbasis.sources.source import Source
from fastbasis.sources.values import to_seconds

__all__ = [
    "CSV",
    "Chunk",
    "Kind",
    "Labels",
    "Missing",
    "OrderedLabels",
    "Partitioned",
    "Request",
    "Schema",
    "Source",
    "Targets",
    "check_missing",
    "find_columns",
    "find_labels",
    "in_level_order",
    "is_dask",
    "label_array",
    "match_columns",
    "natural_labels",
    "open_source",
    "screen",
    "to_seconds",
    "weights_are_positive",
]
