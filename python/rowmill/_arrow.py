"""Data frames, as Arrow C streams."""

import os
import sys
import tempfile
from typing import Any

from rowmill import _core


def import_pyarrow(purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise _core.InputError(f"{purpose} needs pyarrow. Run: pip install pyarrow") from None
    return pyarrow


def _from_pandas(frame: Any) -> Any:
    """Its own export would add the row labels as a column, and make structs of intervals."""
    pandas, frame = sys.modules["pandas"], frame.copy(deep=False)
    for name, kind in frame.dtypes.items():
        if isinstance(getattr(kind, "categories", None), pandas.IntervalIndex):
            frame[name] = frame[name].cat.rename_categories(str)
    return import_pyarrow("a pandas frame").Table.from_pandas(frame, preserve_index=False)


def _from_columns(columns: dict[str, Any]) -> Any:
    pa = import_pyarrow("a dict of columns")
    arrays = {}
    for name, values in columns.items():
        try:
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            arrays[name] = values if is_arrow else pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise _core.InputError(f"column {name!r}: {error}") from None
    return pa.table(arrays)


def is_pandas(data: Any, kind: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], kind))


def as_stream(data: Any) -> Any:
    """Returns an object with `__arrow_c_stream__`."""
    if is_pandas(data):
        return _from_pandas(data)
    if isinstance(data, dict):
        return _from_columns(data)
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
    """The engine reads `data` by the result's name, for as long as that lives.

    A stream is held in memory unless `read_once`.
    """
    stream = as_stream(data)
    return _core.Frame(stream.__arrow_c_stream__(), not read_once or hasattr(stream, "shape"))


def write_parquet(columns: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replaces the file only once the new one is whole."""
    pa = import_pyarrow("writing Parquet")
    import pyarrow.parquet

    os.makedirs(folder := os.path.dirname(path) or ".", exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".rowmill-", dir=folder) as near:
        pyarrow.parquet.write_table(pa.table(columns), f"{near}/new")
        os.replace(f"{near}/new", path)


def spill(data: Any, path: str) -> str:
    """Writes a Parquet file from which other processes read `data`."""
    pa = import_pyarrow("handing a frame to other processes")
    import pyarrow.parquet

    reader = pa.RecordBatchReader.from_stream(as_stream(data))
    with pyarrow.parquet.ParquetWriter(path, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    return path
