"""Data frames and Parquet, as Arrow C streams."""

import os
import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from rowmill import _core

_BATCH_ROWS = 16_384


def import_pyarrow(purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise _core.InputError(f"{purpose} needs pyarrow. Run: pip install pyarrow") from None
    return pyarrow


def open_parquet(path: bytes, subfolder: bytes) -> tuple[object, int]:
    """Returns a stream of the file's rows, and their number. The engine calls this.

    Folders such as `day=5`, which Spark makes, become columns.
    """
    pa = import_pyarrow("reading Parquet")
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(os.fsdecode(path), pre_buffer=False, buffer_size=1 << 20)
    schema = file.schema_arrow
    # pandas saves its row labels as columns, which its frames do not have.
    labels = [name for name in schema.names if name.startswith("__index_level_")]
    fields = [field for field in schema if field.name not in labels]
    partition = {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, is_pair, value in (
            folder.partition("=") for folder in PurePath(os.fsdecode(subfolder)).parts
        )
        if is_pair and unquote(name) not in schema.names
    }
    whole = pa.schema([*fields, *((name, pa.string()) for name in partition)])

    def batches() -> Iterator[Any]:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            columns = [column for column, f in zip(batch.columns, schema) if f.name not in labels]
            columns += [
                pa.repeat(pa.scalar(v, pa.string()), len(batch)) for v in partition.values()
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=whole)

    reader = pa.RecordBatchReader.from_batches(whole, batches())
    return reader.__arrow_c_stream__(), file.metadata.num_rows


def as_stream(data: Any) -> Any:
    """Returns an object with `__arrow_c_stream__`."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        # Its own export would add the row labels as a column.
        return import_pyarrow("a pandas frame").Table.from_pandas(data, preserve_index=False)
    if isinstance(data, dict):
        return import_pyarrow("a dict of columns").table(data)
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(data, polars.LazyFrame):
        return data.collect()
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            "data must be paths, a pandas or Polars frame, a dict of columns or an Arrow stream, "
            f"not {type(data).__name__}"
        )
    return data


def publish(data: Any, read_once: bool) -> _core.Frame:
    """The engine reads the result by its name. A stream is held in memory unless `read_once`."""
    stream = as_stream(data)
    return _core.Frame(stream.__arrow_c_stream__(), not read_once or hasattr(stream, "shape"))


def write_parquet(data: Any, path: str) -> None:
    pa = import_pyarrow("handing a frame to other processes")
    import pyarrow.parquet

    reader = pa.RecordBatchReader.from_stream(as_stream(data))
    with pyarrow.parquet.ParquetWriter(path, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
