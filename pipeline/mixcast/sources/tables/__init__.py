"""Tables as operators publish them and people save them, as arrays on (time, output).

files -> cells -> layout -> stamps -> pieces -> times -> reader

Arrow's compute functions are slow to import, so they load only once a table is read.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.sources.tables.files import Paths, find_files, is_table
from mixcast.sources.tables.options import Options

__all__ = ["is_table", "read_cells", "read_frame", "read_tables", "to_numbers"]


def read_tables(paths: Paths, **options: Any) -> xr.Dataset:
    """Files, globs, folders or archives as one Dataset. Times are interval starts in UTC."""
    from mixcast.sources.tables.reader import assemble, read_pieces

    chosen = Options(**options)
    return assemble(read_pieces(paths, chosen), chosen).to_dataset()


def read_frame(frame: pd.DataFrame | pd.Series, **options: Any) -> xr.Dataset:
    """A wide or long pandas frame, read by the same rules as a file."""
    from mixcast.sources.tables.cells import frame_sheet
    from mixcast.sources.tables.reader import SheetReader, assemble

    chosen = Options(**options)
    return assemble([SheetReader(chosen)(frame_sheet(frame))], chosen).to_dataset()


def read_cells(path: Paths, **options: Any) -> pd.DataFrame:
    """A small table's cells as stripped text, None where blank, without its blank rows."""
    from mixcast.sources.tables.cells import as_text, open_sheet
    from mixcast.sources.tables.numbers import tidy

    sheet = open_sheet(next(find_files(path)), Options(**options), header_required=True)
    columns = sheet.load(range(len(sheet.header.names))).values()
    cells = [[tidy(cell) or None for cell in as_text(each).to_pylist()] for each in columns]
    frame = pd.DataFrame(zip(*cells, strict=True), columns=sheet.header.names, dtype=object)
    frame = frame.loc[
        frame.notna().any(axis=1), frame.notna().any().to_numpy() | (frame.columns != "")
    ]
    frame.attrs["usual_decimal"] = sheet.usual_decimal
    return frame.reset_index(drop=True)


def to_numbers(cells: pd.Series, where: str, decimal: str | None = None) -> np.ndarray:
    """A column from `read_cells` as float64, NaN where blank. `where` names the file."""
    import pyarrow as pa

    from mixcast.sources.tables.numbers import parse_numbers

    return parse_numbers(
        pa.chunked_array([pa.array(cells.tolist(), pa.string(), from_pandas=True)]),
        lambda row: f"{where}, column {cells.name!r}, row {row + 1} of the data",
        decimal,
        cells.attrs.get("usual_decimal", "."),
    )
