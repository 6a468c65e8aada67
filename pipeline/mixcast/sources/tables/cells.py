"""From a file or a frame to named columns of cells. Text stays text until its role is known."""

import csv
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.files import File
from mixcast.sources.tables.header import Header, find_header, kind_of, usual_width
from mixcast.sources.tables.numbers import is_missing, tidy
from mixcast.sources.tables.options import Options, choices

HEAD_ROWS = 60
_PREVIEW_BYTES = 2**24
# LibreOffice separates by commas even where they are also the decimal mark.
_CONTINENTAL = re.compile(r'\d\.\d\d?\.\d{4}.*"-?\d+,\d')
Columns = dict[int, pa.ChunkedArray]
Dialects = dict[str, tuple[str, Header, int]]  # by a file's first line


@dataclass(frozen=True)
class Sheet:
    name: str
    header: Header
    load: Callable[[Sequence[int]], Columns]  # parses only the columns at these positions
    usual_decimal: str | None = "."
    preview: Callable[[], Columns] | None = None  # the first rows of a large file


def open_sheet(
    file: File, options: Options, header_required: bool = False, known: Dialects | None = None
) -> Sheet:
    """`known` collects the plain headers seen so far, which spares like files the search."""
    with _explained(file):
        if callable(read := file.format):
            with file.open() as stream:
                return replace(frame_sheet(read(stream)), name=file.name)
        if file.format == "parquet":
            return _parquet(file)
        if file.format == "workbook":
            return _workbook(file, options, header_required)
        return _delimited(file, options, header_required, {} if known is None else known)


def frame_sheet(frame: pd.DataFrame | pd.Series) -> Sheet:
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = [level or "" for level in frame.index.names]
        index = [frame.index.get_level_values(level) for level in range(len(levels))]
    else:
        levels, index = [], []
    names = ["/".join(map(str, each)) if isinstance(each, tuple) else each for each in frame]
    series = [*index, *(column for _, column in frame.items())]
    header = Header(tuple(tidy(str(each)) for each in [*levels, *names]), 0, ())
    return Sheet(
        "the frame", header, lambda wanted: {at: _from_pandas(series[at]) for at in wanted}
    )


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string())


def _from_pandas(column: pd.Series | pd.Index) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = pd.PeriodIndex(column).to_timestamp()
    if column.dtype in (object, complex):
        return _from_objects(column.tolist())
    return _simplified(pa.chunked_array(pa.table([pa.array(column)], names=[""])[0]))


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Every column is either numbers or text, so that one reader serves all formats."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.float64())
    if pa.types.is_nested(column.type):
        return pa.chunked_array([pa.nulls(len(column), pa.string())])
    if pa.types.is_timestamp(column.type) and not column.type.tz:
        column = pc.round_temporal(column, unit="second")  # a spreadsheet's sums give 00:59:59.997
    return as_text(column)


def _from_objects(cells: list[Any]) -> pa.ChunkedArray:
    if all(isinstance(cell, int | float) or is_missing(_text(cell)) for cell in cells):
        numbers = [float(cell) if isinstance(cell, int | float) else None for cell in cells]
        if all(number is None or not abs(number) >= 1e9 for number in numbers):  # long ids
            return pa.chunked_array([pa.array(numbers, pa.float64(), from_pandas=True)])
    return pa.chunked_array([pa.array(map(_text, cells), pa.string())])


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, float) and round(cell, 3) == cell != round(cell, 2):
        return f"{cell:.4f}"  # beside cells of text, 1.234 could be taken for thousands
    if hasattr(cell, "total_seconds") and cell is not pd.NaT:  # how a workbook holds 24:00
        return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    if getattr(cell, "microsecond", 0) > 500_000 and hasattr(cell, "year"):  # a dragged formula
        return str(pd.Timestamp(cell).round("s"))
    return "" if cell is None else str(cell)


def _parquet(file: File) -> Sheet:
    import pyarrow.parquet as pq

    with file.open() as stream:
        table = pq.ParquetFile(pa.BufferReader(stream.read()))
    stored = table.schema_arrow.names
    names = tuple("" if name.startswith("__index_level_") else tidy(name) for name in stored)

    def load(wanted: Sequence[int]) -> Columns:
        with _explained(file):
            columns = table.read([stored[at] for at in wanted])
            return {at: _simplified(columns[stored[at]]) for at in wanted}

    return Sheet(file.name, Header(names, 0, ()), load)


def _workbook(file: File, options: Options, header_required: bool) -> Sheet:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(f"{file.name}: to read Excel, pip install 'mixcast[excel]'.") from None
    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        names = [name for name in book.sheet_names if options.sheet in (None, "*", name)]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in names
        }
    except CalamineError as error:
        raise OSError(error) from None
    tables = [name for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1]
    if not tables and names == book.sheet_names:
        raise InputError(f"{file.name}: no sheet has rows of data. Export or fetch it again.")
    if not tables:
        cause = "the sheet holds no table" if names else f"no sheet is named {options.sheet!r}"
        raise InputError(f"{file.name}: {cause}. Add {choices('--sheet', book.sheet_names)}.")
    headers = [
        find_header([list(map(_text, row)) for row in sheets[name][:HEAD_ROWS]], header_required)
        for name in tables
    ]
    header = headers[0]
    are_alike = all(each.names == header.names for each in headers)
    if len(tables) > 1 and not (are_alike and options.sheet == "*"):
        join = ", or --sheet '*' if each continues the last" if are_alike else ""
        raise InputError(
            f"{file.name}: several sheets hold tables{'' if are_alike else ' that differ'}. "
            f"Add {choices('--sheet', tables)}{join}."
        )
    pairs = zip(tables, headers, strict=True)
    body = [row for name, each in pairs for row in sheets[name][each.first_row :]]
    return Sheet(
        file.name,
        header,
        lambda wanted: {at: _from_objects([row[at] for row in body]) for at in wanted},
        usual_decimal=None,
    )


def _delimited(file: File, options: Options, header_required: bool, known: Dialects) -> Sheet:
    from pyarrow import csv as arrow_csv

    with io.TextIOWrapper(file.open(), options.encoding or "utf-8-sig") as stream:
        lines = list(islice(stream, HEAD_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{file.name}: the file is empty. Export or fetch it again.")
    delimiter, header, skipped = known.get(lines[0]) or _dialect(lines, header_required)
    if skipped == 1:
        known[lines[0]] = delimiter, header, skipped
    width = len(header.names)
    if len(lines) < HEAD_ROWS and not "".join(lines[skipped:]).strip(delimiter + " \n"):
        raise InputError(f"{file.name}: no rows lie below the header. Export or fetch it again.")
    broken: list[str] = []

    def judge(row: arrow_csv.InvalidRow) -> str:
        """A row of the wrong length is a note if it is short and starts with words."""
        kinds = [kind_of(cell.strip('"')) for cell in row.text.split(delimiter)]
        is_note = kinds[0] == "text" and "date" not in kinds and kinds.count("number") < 2
        if not is_note and set(kinds) != {"missing"}:
            broken.append(f"{row.text[:60]!r} has {row.actual_columns} cells, not {width}")
        return "skip"

    def load(wanted: Sequence[int], limit: int | None = None) -> Columns:
        names = [str(at) for at in wanted]
        with _explained(file), file.open() as stream:
            table = arrow_csv.read_csv(
                io.BytesIO(b"".join(stream.readlines(limit))) if limit else stream,
                arrow_csv.ReadOptions(
                    use_threads=False,  # files are read side by side instead
                    block_size=max(1 << 20, 8 * max(map(len, lines))),
                    skip_rows=skipped,
                    column_names=[str(at) for at in range(width)],
                    encoding=options.encoding or "utf8",
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=any('"' in line for line in lines),
                    invalid_row_handler=judge,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=names,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        if broken:
            raise InputError(
                f"{file.name}: the row {broken[0]}. Mend the row, or fetch the file again if it "
                f"was cut short. A cell that contains {delimiter!r} needs quotes."
            )
        if width - 1 in wanted:
            _check_quotes(file, table[str(width - 1)], delimiter, width)
        return dict(zip(wanted, table.columns, strict=True))

    is_large = file.size > _PREVIEW_BYTES and not options.encoding
    preview = partial(load, range(width), _PREVIEW_BYTES) if is_large else None
    has_points = delimiter == "," and not any(map(_CONTINENTAL.search, lines[skipped:][:9]))
    return Sheet(file.name, header, load, "." if has_points else None, preview)


def _check_quotes(file: File, last: pa.ChunkedArray, delimiter: str, width: int) -> None:
    """A quote left open in the last column makes one cell of all the rows that follow."""
    for cell in last.filter(pc.greater(pc.binary_length(last), 8 + width)).unique().to_pylist():
        first, _, rest = cell.partition("\n")
        cells = rest.partition("\n")[0].split(delimiter)
        if len(cells) == width and {"date", "number"} & {*map(kind_of, cells)}:
            raise InputError(
                f"{file.name}: the quote before {first[:60]!r} is never closed. Close or remove it."
            )


def _dialect(lines: list[str], header_required: bool) -> tuple[str, Header, int]:
    """The delimiter, the header and the number of lines above the data."""
    delimiter = _delimiter(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    header = find_header(rows, header_required)
    return delimiter, header, (0, *ends)[header.first_row]


def _delimiter(lines: list[str]) -> str:
    """The mark that cuts the most lines alike. A comma loses ties, since it may be a decimal."""

    def agreement(mark: str) -> int:
        rows = list(csv.reader(lines, delimiter=mark))
        width = usual_width(rows)
        return sum(abs(len(row) - width) <= (mark != ",") for row in rows if len(row) > 1)

    present = [mark for mark in "\t;|," if any(mark in line for line in lines)] or [","]
    return present[0] if len(present) == 1 else max(present, key=agreement)


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (
        UnicodeError,
        OSError,
        EOFError,
        csv.Error,
        zlib.error,
        lzma.LZMAError,
        pa.ArrowException,
    ) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{file.name}: the text is in another encoding. Name it, as in --encoding cp1252 "
                "or --encoding utf-16, or save the file as UTF-8."
            ) from None
        raise InputError(
            f"{file.name}: cannot be read ({error}). Check that it is whole and that its "
            "extension is right."
        ) from None
