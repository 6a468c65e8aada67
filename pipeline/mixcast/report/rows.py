"""A result as tidy rows, a slab at a time, and those rows as CSV or Parquet."""

import codecs
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

_SLAB_ROWS = 2**18
_FORMULA = re.compile(r"\s*[-=+@\uff0b\uff0d\uff1d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def tables(data: xr.Dataset, order: Sequence[str], timezone: str) -> Iterator[pa.Table]:
    """Rows run through the dimensions in `order`. Quantile levels become columns."""
    for region in _slabs(data, order):
        slab = data.isel(region).compute(scheduler="synchronous")
        sizes = {dim: slab.sizes[dim] for dim in order}
        columns = {}
        keys = [key for key in ("init_time", "valid_time", "lead_time") if key in slab.coords]
        for key in dict.fromkeys([*keys, *order]):
            coordinate = slab[key].variable
            at = xr.Variable(coordinate.dims, np.arange(coordinate.size).reshape(coordinate.shape))
            name, labels = _labels(key, coordinate.values.ravel(), timezone)
            positions = at.set_dims(sizes).values.ravel()
            columns[name] = pa.DictionaryArray.from_arrays(positions.astype(np.int32), labels)
        for title, variable in slab.data_vars.items():
            values = variable.variable.transpose(*order, ...).values
            if "quantile" in variable.dims:
                levels = (f"q{level:.10g}" for level in slab["quantile"].values)
                named = zip(levels, np.moveaxis(values, -1, 0), strict=True)
            else:
                named = zip([str(title)], [values], strict=True)
            for name, column in named:
                name += "_" * (name in columns)
                columns[name] = pa.array(column.ravel(), from_pandas=True)
        yield pa.table(columns)


def write_parquet(rows: Iterator[pa.Table], path: Path) -> None:
    import pyarrow.parquet as pq

    plain = (pa.table([*map(_decoded, each.columns)], each.column_names) for each in rows)
    first = next(plain)
    keys = [field.name for field in first.schema if field.type != pa.float32()]
    with pq.ParquetWriter(path, first.schema, use_dictionary=keys) as writer:
        writer.write_table(first)
        for table in plain:
            writer.write_table(table)


def write_csv(rows: Iterator[pa.Table], path: Path, is_ascii: bool) -> None:
    from pyarrow import csv

    with pa.output_stream(path, compression="detect") as stream:
        if not is_ascii:
            stream.write(codecs.BOM_UTF8)  # without which Excel garbles accents
        for index, table in enumerate(rows):
            columns = [_decoded(_as_cells(column.chunk(0))) for column in table.columns]
            cells = pa.table(columns, [_inert(name) for name in table.column_names])
            csv.write_csv(cells, stream, csv.WriteOptions(include_header=index == 0))


def _slabs(data: xr.Dataset, order: Sequence[str]) -> Iterator[dict[str, slice]]:
    """Runs of whole rows, cut along the first dimensions and, where possible, between chunks."""
    dim, *rest = order
    inner = math.prod(data.sizes[each] for each in rest)
    chunk = next(iter(data.values())).encoding.get("preferred_chunks", {}).get(dim, 1)
    step = max(1, _SLAB_ROWS // inner)
    step = max(1, step // chunk) * chunk if chunk * inner <= 8 * _SLAB_ROWS else step
    for start in range(0, data.sizes[dim], step):
        is_large = step == 1 and inner > _SLAB_ROWS
        for region in _slabs(data, rest) if is_large else [{}]:
            yield {dim: slice(start, start + step), **region}


def _labels(name: str, values: np.ndarray, timezone: str) -> tuple[str, pa.Array]:
    if name == "lead_time":
        if values.dtype.kind == "m":
            return "lead_hours", pa.array(values / np.timedelta64(1, "h"))
        return "lead_steps", pa.array(values)
    if values.dtype.kind == "M":
        return name, pa.array(values.astype("M8[s]"), pa.timestamp("s", timezone))
    if values.dtype.kind in "biuf":
        return name, pa.array(values)
    texts = (each.isoformat() if hasattr(each, "calendar") else str(each) for each in values)
    return name, pa.array(texts, pa.string())


def _as_cells(column: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(column.type):
        return column
    labels = column.dictionary
    if pa.types.is_timestamp(labels.type):
        distinct = labels.dictionary_encode()
        stamps = (pd.Timestamp(each).isoformat() for each in distinct.dictionary.to_pylist())
        if labels.type.tz == "UTC":
            stamps = (stamp.replace("+00:00", "Z") for stamp in stamps)
        labels = pa.array(stamps, pa.string()).take(distinct.indices)
    elif pa.types.is_string(labels.type):
        labels = pa.array(map(_inert, labels.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(column.indices, labels)


def _inert(label: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def _decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
