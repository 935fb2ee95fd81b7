"""Data frames, as Arrow C streams."""

import os
import sys
import tempfile
from contextlib import ExitStack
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


def publish(frames: list[_core.Frame], read_once: bool, data: Any) -> str:
    """The name by which the engine reads `data`, for as long as `frames` lives.

    A stream is held in memory unless `read_once`.
    """
    stream = as_stream(data)
    is_kept = not read_once or hasattr(stream, "shape")
    frames.append(_core.Frame(stream.__arrow_c_stream__(), is_kept))
    return frames[-1].name


def write_parquet(columns: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replaces the file only once the new one is whole."""
    pa = import_pyarrow("writing Parquet")
    import pyarrow.parquet

    with tempfile.TemporaryDirectory(prefix=".rowmill-", dir=os.path.dirname(path) or ".") as near:
        pyarrow.parquet.write_table(pa.table(columns), f"{near}/new")
        os.replace(f"{near}/new", path)


def spill(stack: ExitStack, data: Any) -> str:
    """A Parquet file from which other processes read `data`, until `stack` closes."""
    pa = import_pyarrow("handing a frame to other processes")
    import pyarrow.parquet

    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rowmill-"))
    path = f"{folder}/frame.parquet"
    reader = pa.RecordBatchReader.from_stream(as_stream(data))
    with pyarrow.parquet.ParquetWriter(path, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    return path
