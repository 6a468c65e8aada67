"""Weighted sums of outputs, from a table of members or an array of weights."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from mixcast.errors import InputError
from mixcast.sources import checks, formats, tables
from mixcast.sources.calendars import Integers
from mixcast.sources.outputs import Block, Outputs, find_labels

_Entries = tuple[list[str], Integers, Integers, np.ndarray]
"""Labels, then the aggregate, flat output and weight of each member."""


@dataclass(frozen=True, eq=False)
class Aggregates:
    labels: tuple[str, ...]
    weights: sparse.csc_array
    """(aggregates, flat outputs), with no stored zeros."""
    outputs: Outputs

    @cached_property
    def digest(self) -> str:
        """Identifies the sums, and stays the same as further outputs join."""
        entries = self.weights.sorted_indices().tocoo()
        places = np.array([entries.row, *self.outputs.unravel(entries.col)], np.int64)
        parts = (places, entries.data, np.array(self.labels))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    def for_block(self, block: Block) -> sparse.csr_array:
        return self.weights[:, self.outputs.flat_indices(block)].tocsr()


def open_aggregates(source: Any, outputs: Outputs, **table_options: Any) -> Aggregates:
    where = formats.describe(source)
    if not outputs.dims:
        raise InputError(f"{where}: the source is one series, with nothing to sum. Leave it out.")
    if isinstance(source, str | os.PathLike) and tables.is_table(source):
        cells = tables.read_cells(source, **table_options)
        entries = _from_table(cells, outputs, where, table_options.get("decimal"), is_text=True)
    elif isinstance(source, pd.DataFrame):
        entries = _from_table(source, outputs, where, None, is_text=False)
    else:
        data = formats.open_files(source)[0]
        entries = _from_array(data.dataset, outputs, where)
        if data.close:
            data.close()
    labels, rows, columns, weights = entries
    if not labels:
        raise InputError(f"{where} defines no aggregates. Add some, or leave out --aggregates.")
    matrix = sparse.csc_array((weights, (rows, columns)), (len(labels), outputs.size), float)
    matrix.eliminate_zeros()
    sizes = abs(matrix).sum(axis=1)
    for bad, cause in ((sizes == 0, "only zero weights"), (np.isinf(sizes), "an infinite weight")):
        if bad.any():
            raise InputError(f"{where}: {labels[bad.argmax()]!r} has {cause}. Mend or remove it.")
    return Aggregates(tuple(labels), matrix, outputs)


def _from_table(
    table: pd.DataFrame, outputs: Outputs, where: str, decimal: str | None, is_text: bool
) -> _Entries:
    given = [str(name).strip().lower() for name in table.columns]
    if "aggregate" not in given:  # The rows of a mixing matrix are weighted sums too.
        given = ["aggregate" if name == "latent" else name for name in given]
    members = [dim.lower() for dim in outputs.dims]
    if len(members) == 1 and (members[0] not in given or members[0] == "aggregate"):
        members = ["output"]
    needed = ["aggregate", *members]
    # A misspelt weight column must not turn into weights of one.
    needed += ["weight"] if len(given) != len(needed) else []
    if any(given.count(name) != 1 for name in needed):
        raise InputError(
            f"{where} has the columns {', '.join(map(str, table.columns))}. "
            f"It needs a header with one each of: aggregate, {', '.join(members)}, weight."
        )
    column = {name: table.iloc[:, given.index(name)] for name in needed}
    weights = np.ones(len(table))
    if "weight" in column:
        weights = column["weight"].to_numpy()
        if is_text or weights.dtype.kind not in "fiub":
            text = column["weight"].map(str, na_action="ignore")
            text.attrs = table.attrs
            weights = tables.to_numbers(text, where, decimal)
    for name in needed:
        blank = pd.isna(weights if name == "weight" else column[name].to_numpy())
        if blank.any():
            raise InputError(f"{where}: row {blank.argmax() + 1} has no {name}. Fill or remove it.")
    rows, labels = pd.factorize(column["aggregate"].astype(str))
    plain = labels.str.normalize("NFKC").str.casefold().str.strip(" .")
    if plain.has_duplicates:
        one, other = labels[plain == plain[plain.duplicated()][0]][:2]
        raise InputError(
            f"{where}: the aggregates {one!r} and {other!r} look like one, spelt two ways. "
            "Spell them alike, or give them clearly different names."
        )
    places = [
        _positions(pd.Index(column[name]), dim, outputs, where)
        for name, dim in zip(members, outputs.dims, strict=True)
    ]
    columns = np.ravel_multi_index(places, outputs.shape)
    twice = pd.Index(rows * outputs.size + columns).duplicated()
    if twice.any():
        row = twice.argmax()
        raise InputError(
            f"{where}: {labels[rows[row]]!r} lists {outputs.names([columns[row]])[0]} twice "
            f"(again in row {row + 1}). Keep one row, with the whole weight."
        )
    return labels.tolist(), rows, columns, weights.astype(float)


def _from_array(data: xr.Dataset, outputs: Outputs, where: str) -> _Entries:
    arrays: list[tuple[str, xr.DataArray]] = []
    for name, array in data.data_vars.items():
        extra = [dim for dim in array.dims if dim not in outputs.dims]
        if array.dtype.kind in "fiub" and array.ndim - len(extra) == len(outputs.dims):
            if not extra:
                arrays.append((str(name), array))
            elif len(extra) == 1:
                names = checks.as_labels(array[extra[0]].values)
                arrays += [(str(n), array.isel({extra[0]: at})) for at, n in enumerate(names)]
    labels = [label for label, _ in arrays]
    if not labels or len(set(labels)) < len(labels):
        raise InputError(
            f"{where} needs one variable of weights on (aggregate, {', '.join(outputs.dims)}), "
            "with a different label for each aggregate."
        )
    for dim, length in zip(outputs.dims, outputs.shape, strict=True):
        if dim not in data.coords and data.sizes[dim] != length:
            raise InputError(f"{where} has no labels for {dim}, and another length. Add labels.")
    theirs = {dim: pd.Index(checks.as_labels(data[dim].values)) for dim in outputs.dims}
    rows, columns, weights = [], [], []
    for row, (_, array) in enumerate(arrays):
        values = array.transpose(*outputs.dims).fillna(0).values
        members = np.nonzero(values)
        places = [
            _positions(theirs[dim][at], dim, outputs, where)
            for dim, at in zip(outputs.dims, members, strict=True)
        ]
        rows.append(np.full(len(members[0]), row))
        columns.append(np.ravel_multi_index(places, outputs.shape))
        weights.append(values[members].astype(float))
    return labels, np.concatenate(rows), np.concatenate(columns), np.concatenate(weights)


def _positions(labels: pd.Index, dim: str, outputs: Outputs, where: str) -> Integers:
    known, wanted = outputs.labels[dim], labels
    if known.dtype.kind in "fiu" and labels.dtype.kind == "O":
        wanted = pd.to_numeric(labels, errors="coerce")
    places = find_labels(wanted, known)
    if np.any(places < 0):
        unknown = labels[places < 0].unique()
        more = f" (nor are {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        hint = checks.suggest(str(unknown[0]), known[:20_000].astype(str).tolist())
        raise InputError(
            f"{where}: {str(unknown[0])!r} is not a label of {dim} in the data{more}.{hint} "
            "Correct it, or remove it."
        )
    return places
