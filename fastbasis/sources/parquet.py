"""One Parquet file, read a few pages at a time whatever the size of its row groups."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastbasis.sources import from_arrow
from fastbasis.sources.chunk import Request, rows_per_chunk
from fastbasis.sources.table import Batch, check_request

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetFile:
    flat = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._title = repr(str(path))
        with self._opened() as file:
            fields = [f for f in file.schema_arrow if not _PANDAS_INDEX.fullmatch(f.name)]
            self.n_rows: int | None = file.metadata.num_rows
        self.schema = from_arrow.schema_of(fields, self._title)

    def read(self, request: Request) -> Iterator[Batch]:
        check_request(self.schema, request, self._title)
        assert self.schema.names is not None
        used = list(dict.fromkeys(request.numbers + request.labels))
        names = [self.schema.names[p] for p in used]
        text = [self.schema.names[p] for p in used if self.schema.kinds[p] == "label"]
        among_used = Request(*(tuple(map(used.index, part)) for part in request))
        with self._opened(
            read_dictionary=text,
            pre_buffer=False,  # or whole row groups are held
            buffer_size=max(1 << 16, (1 << 23) // max(8, len(used))),
            page_checksum_verification=True,
        ) as file:
            for batch in file.iter_batches(rows_per_chunk(2 * len(used)), columns=names):
                yield from from_arrow.open_table(batch.select(names), self._title).read(among_used)

    @contextmanager
    def _opened(self, **options: Any) -> Iterator[Any]:
        with pa.OSFile(str(self._path)) as source:
            try:
                yield pq.ParquetFile(source, **options)
            except (pa.ArrowInvalid, OSError) as error:
                raise ValueError(
                    f"{self._title} is damaged, or is not a Parquet file ({str(error).strip()}). "
                    f"Write it again, or leave it out."
                ) from error
