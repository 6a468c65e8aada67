"""From paths, globs, folders, archives and URLs to streams of bytes."""

import bz2
import fnmatch
import glob
import gzip
import io
import lzma
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mixcast.errors import InputError, TryAgainError
from mixcast.store.places import place_at, redact

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Format = str | Callable[[IO[bytes]], Any]  # a reader in cells.py, or a function to a pandas frame

FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}


def _zstandard(stream: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
}


@dataclass(frozen=True)
class File:
    name: str
    content: Path | bytes

    @property
    def format(self) -> Format:
        return _format(self.name) or "text"

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def open(self) -> IO[bytes]:
        source = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        if decompress := DECOMPRESSORS.get(_suffix(self.name)):
            return decompress(source)
        return source.open("rb") if isinstance(source, Path) else source


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether a path, glob, URL or folder stands for tables rather than for zarr or NetCDF."""
    name = os.fspath(path)
    name = redact(name) if "://" in name else name
    return _has_table_suffix(name) or ("://" not in name and bool(_tables_within(name)))


def find_files(paths: Paths) -> Iterator[File]:
    """Each table in the order given; those of one glob, folder or archive in order of name."""
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for file in _expand(os.path.expanduser(path)):  # noqa: PTH111  (Path would mangle a URL)
            yield from _members(file) if _suffix(file.name) == ".zip" else [file]


def _expand(path: str) -> Iterator[File]:
    if "://" in path:
        yield from _download(path)
    elif Path(path).is_file():
        yield File(path, Path(path))
    elif Path(path).exists() and not Path(path).is_dir():  # a pipe, which can be read only once
        yield File(path, Path(path).read_bytes())
    elif found := _tables_within(path):
        yield from (File(str(each), each) for each in found)
    else:
        raise InputError(f"{path}: no CSV, Excel or Parquet file is there. Check the path.")


def _tables_within(pattern: str) -> list[Path]:
    if Path(pattern).is_dir():
        # The parts of a partitioned Parquet table lie deeper; other subfolders are left alone.
        found = list(Path(pattern).glob("**/*" if _format(pattern) == "parquet" else "*"))
    else:
        found = [Path(each) for each in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    found = sorted(each for each in found if _is_wanted(each.name) and each.is_file())
    return [each for each in found if each.stem.lower() not in ("readme", "license", "licence")]


def _members(archive: File) -> Iterator[File]:
    try:
        with archive.open() as stream, zipfile.ZipFile(stream) as members:
            names = sorted(name for name in members.namelist() if _is_wanted(name))
            if not names:
                raise InputError(f"{archive.name}: the archive holds no table. Check its contents.")
            for name in names:
                member = File(f"{archive.name}/{name}", members.read(name))
                yield from _members(member) if _suffix(name) == ".zip" else [member]
    except (zipfile.BadZipFile, OSError, RuntimeError) as error:
        raise InputError(f"{archive.name}: cannot unzip it ({error}). Fetch it again.") from None


def _download(url: str) -> Iterator[File]:
    if url.startswith(("http://", "https://")):
        from http.client import HTTPException, InvalidURL
        from urllib.request import urlopen

        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            is_lasting = getattr(error, "code", 500) < 500 or isinstance(error, InvalidURL)
            cause = getattr(error, "reason", type(error).__name__)
            raise (InputError if is_lasting else TryAgainError)(
                f"{redact(url)}: cannot be fetched ({cause}). Check the address."
            ) from None
        yield File(redact(url), content)
        return
    folder, _, pattern = url.rpartition("/")
    place = place_at(folder)
    names = fnmatch.filter(place.names(), pattern) if glob.has_magic(pattern) else [pattern]
    for name in sorted(names) or [pattern]:
        if (content := place.read(name)) is None:
            raise InputError(f"{url}: no table is there. Check the address.")
        yield File(f"{folder}/{name}", content)


def _is_wanted(name: str) -> bool:
    """Leaves out hidden files and the lock that Excel keeps beside an open workbook."""
    return _has_table_suffix(name) and not PurePosixPath(name).name.startswith((".", "~$"))


def _has_table_suffix(name: str) -> bool:
    return _format(name) is not None or _suffix(name) == ".zip"


def _format(name: str) -> Format | None:
    if _suffix(name) in DECOMPRESSORS:
        name = name.rpartition(".")[0]
    return FORMATS.get(_suffix(name))


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
