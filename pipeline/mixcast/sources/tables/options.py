"""What a user may say about a table. Whatever is left unsaid is worked out, or asked for."""

import codecs
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mixcast.errors import InputError


@dataclass(frozen=True)
class Options:
    timezone: str | None = None
    time_column: Sequence[str] = ()
    output_column: Sequence[str] = ()
    variable: Sequence[str] = ()
    stamps: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    every_variable: bool = False  # of a long table, as covariates are read, rather than just one

    def __post_init__(self) -> None:
        for key in ("time_column", "output_column", "variable"):
            names = getattr(self, key) or ()
            object.__setattr__(self, key, (names,) if isinstance(names, str) else tuple(names))
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding} is unknown. Try cp1252 or utf-16."
            ) from None


def choices(flag: str, values: Iterable[str], limit: int = 8) -> str:
    """The flags to choose from, ready to paste into a shell."""
    flags = [f"{flag} {shlex.quote(value)}" for value in values]
    return " or ".join(flags[:limit]) + (" or the like" if len(flags) > limit else "")


def listing(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more
