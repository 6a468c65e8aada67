"""Add tables to a history."""

import logging
import os
import tempfile
from typing import Any

import pandas as pd

from mixcast import history
from mixcast.errors import InputError
from mixcast.settings import IngestSettings, Input, Reading
from mixcast.sources.tables.cells import frame_sheet
from mixcast.sources.tables.options import Options
from mixcast.sources.tables.reader import SheetReader, assemble, read_pieces
from mixcast.sources.tables.times import usual_step
from mixcast.store.publish import locked

log = logging.getLogger(__name__)


def run(source: Any, settings: IngestSettings) -> history.Ingested:
    if settings.out is None:
        raise InputError("--out is missing: say where the history is, or is to be.")
    chosen = settings.model_dump()
    if isinstance(source, Input):
        chosen |= source.model_dump(exclude_defaults=True, exclude={"path"})
        source = source.path
    options = Options(**{key: chosen[key] for key in Reading.model_fields})
    if isinstance(source, pd.DataFrame | pd.Series):
        pieces: Any = [SheetReader(options)(frame_sheet(source))]
    else:
        pieces = read_pieces(_paths(source), options)

    with locked(settings.out, "history") as session, tempfile.TemporaryFile() as spill:
        step = usual_step(history.stored_times(session.root)[-48:])
        table = assemble(pieces, options, spill, step)
        result, present, replaced = history.add(session, table, options.timezone)
    table.announce(present)
    if replaced:
        log.warning(
            "The files disagree on %s values, and the later file's are kept. If each file is a "
            "series of its own, give their columns different names and start a new history.",
            replaced,
        )
    return result


def describe(result: history.Ingested, settings: IngestSettings) -> str:
    return (
        f"{settings.out}: {result.times:,} times x {result.outputs:,} outputs. "
        f"New: {result.new_times:,} times, {result.new_outputs:,} outputs, "
        f"{result.new_values:,} values. Revised: {result.revised_values:,} values."
    )


def _paths(source: Any) -> list[Any]:
    paths = list(source) if isinstance(source, list | tuple) else [source]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("ingest takes the paths of tables, or one pandas frame.")
    return paths
