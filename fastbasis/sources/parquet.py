"""One Parquet file, read a few pages at a time whatever the size of its row groups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastbasis.sources.from_arrow import Scanned, interval_lengths, kind_of


class ParquetFile(Scanned):
    def __init__(self, path: Path) -> None:
        self._path, self.title = path, repr(str(path))
        with self._opened() as file:
            fields, n_rows = file.schema_arrow, file.metadata.num_rows
            self._intervals = {c.path for c in file.schema if c.converted_type == "INTERVAL"}
        # Saved categoricals come as codes unasked, and asking would lose the mark of their order.
        self._plain_text = {
            field.name
            for field in fields
            if kind_of(field.type) == "label" and not pa.types.is_dictionary(field.type)
        }
        for name in self._intervals.intersection(fields.names):
            fields = fields.set(fields.get_field_index(name), pa.field(name, pa.duration("us")))
        super().__init__(fields, n_rows, self.title)

    def scan(self, names: list[str], n_rows: int) -> Iterator[Any]:
        with self._opened(
            read_dictionary=self._dictionary_columns(names),
            pre_buffer=False,  # Otherwise whole row groups are held in memory.
            buffer_size=max(1 << 16, (1 << 23) // max(8, len(names))),
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
        ) as file:
            for batch in file.iter_batches(n_rows, columns=names):
                batch = batch.select(names)
                for name in self._intervals.intersection(names):
                    batch = batch.set_column(names.index(name), name, _durations(batch[name]))
                yield batch

    def _dictionary_columns(self, names: list[str]) -> list[str]:
        """The text columns that Arrow can read as codes, which it cannot under a delta encoding."""
        if not (text := self._plain_text.intersection(names)):
            return []
        with self._opened() as file:
            places = [place for place, column in enumerate(file.schema) if column.path in text]
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            stored = [group.column(place) for group in groups for place in places]
            return list(text - {c.path_in_schema for c in stored if "DELTA" in str(c.encodings)})

    @contextmanager
    def _opened(self, **options: Any) -> Iterator[Any]:
        with pa.OSFile(str(self._path)) as source:
            try:
                yield pq.ParquetFile(source, **options)
            except (pa.ArrowInvalid, OSError) as error:
                raise ValueError(
                    f"{self.title} is damaged, or is not a Parquet file ({str(error).strip()}). "
                    f"Write it again, or leave it out."
                ) from error


def _durations(array: Any) -> Any:
    """Arrow leaves a Parquet interval as 12 bytes: months, days and milliseconds."""
    parts = np.frombuffer(array.buffers()[1], "<i4", 3 * len(array), 12 * array.offset)
    months, days, milliseconds = parts.reshape(-1, 3).T
    lengths = interval_lengths(array, months, days, milliseconds * np.int64(1000))
    return pa.array(lengths, mask=np.asarray(array.is_null()))
