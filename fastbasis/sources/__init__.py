"""Whatever users bring (arrays, tables, files, streams) as chunks of floats and label codes."""

from .chunk import Chunk, Kind, Labels, Missing, Request, Schema
from .from_dask import Partitioned
from .labels import find_labels, natural_labels
from .matching import find_columns, match_columns
from .opening import open_source
from .partitions import is_dask
from .paths import CSV
from .screening import check_missing, screen, weights_are_positive
from .source import Source
from .stream import match_targets, reorder_targets
from .values import to_seconds

__all__ = [
    "CSV",
    "Chunk",
    "Kind",
    "Labels",
    "Missing",
    "Partitioned",
    "Request",
    "Schema",
    "Source",
    "check_missing",
    "find_columns",
    "find_labels",
    "is_dask",
    "match_columns",
    "match_targets",
    "natural_labels",
    "open_source",
    "reorder_targets",
    "screen",
    "to_seconds",
    "weights_are_positive",
]
