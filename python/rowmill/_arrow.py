"""Data frames, as Arrow C streams."""

import sys
from typing import Any

from rowmill import _core


def import_pyarrow(purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise _core.InputError(f"{purpose} needs pyarrow. Run: pip install pyarrow") from None
    return pyarrow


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
