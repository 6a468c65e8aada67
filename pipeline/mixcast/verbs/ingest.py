"""Add tables to a history."""

import logging
import os
import tempfile
from dataclasses import fields
from typing import Any

import pandas as pd

from mixcast import history
from mixcast.errors import InputError
from mixcast.settings import IngestSettings, Input
from mixcast.sources.tables import is_table
from mixcast.sources.tables.cells import frame_sheet
from mixcast.sources.tables.options import Options
from mixcast.sources.tables.reader import SheetReader, assemble, read_pieces
from mixcast.sources.tables.times import usual_step
from mixcast.store.publish import locked
from mixcast.store.root import kind_of, require_root

log = logging.getLogger(__name__)


def run(source: Any, settings: IngestSettings) -> history.Ingested:
    if settings.out is None:
        raise InputError("--out is missing: say where the history is, or is to be.")
    chosen = settings.model_dump()
    if isinstance(source, Input):
        chosen |= source.model_dump(exclude_defaults=True, exclude={"path"})
        source = source.path
    options = Options(**{field.name: chosen[field.name] for field in fields(Options)})
    histories = []
    if isinstance(source, pd.DataFrame | pd.Series):
        pieces: Any = [SheetReader(options)(frame_sheet(source))]
    else:
        paths = _paths(source)
        histories = [path for path in paths if _is_history(path)]
        pieces = read_pieces([path for path in paths if path not in histories], options)

    with locked(settings.out, "history") as session, tempfile.TemporaryFile() as spill:
        step = usual_step(history.stored_times(session.root)[-48:])
        table = assemble(pieces, options, spill, step)
        for path in reversed(histories):
            table = table.laid_over(
                history.as_table(require_root(path, "history"), table.variables)
            )
        result, present, replaced = history.add(session, table)
    table.announce(present)
    if replaced:
        log.warning("The files disagree on %s values. Those of the later file are kept.", replaced)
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


def _is_history(path: Any) -> bool:
    return not is_table(path) and not str(path).startswith("http") and kind_of(path) == "history"
