"""What a column's name says about it, in the words that operators use."""

import re
import unicodedata
from functools import lru_cache

from mixcast.sources.tables.dates import HOUR

_QUALIFIER = r"(?:(?:delivery|trading|trade|settlement|opr|operating|market|mkt|local) )?"
_SUFFIX = (
    r"(?: (?:end|ending|begin|beginning|start|starting|of day|id|no|number"
    r"|utc|gmt|[ecmp][sdp]t|cet))*"
)
_PARTS = {
    "year": "year|yr|yyyy|jahr|ano|anno|annee",
    "month": "month|mo|monat|mes|mese|mois",
    "day": "day|dy|tag|dia|giorno|jour",
    "hour": "hours?|hr|he|hb|hh|hourending|stunde|hora|ora|heures?|uur|godzina",
    "minute": "minute",
    "period": "period|periodid|periodo|interval|sp|isp|ptu",
    "stamp": "date|time|date ?time|time ?stamp|ds|dt|datum|data|fecha|epoch|unix(?: time)?",
    "offset": "(?:utc|gmt|tz|time ?zone) offset",
    "tag": "time ?zone|tz|dst(?: ?flag)?|repeated hour(?: flag)?",
}
_PATTERNS = {part: re.compile(f"{_QUALIFIER}(?:{each}){_SUFFIX}") for part, each in _PARTS.items()}
_PLACE = "node|pnode|zone|station|site|region|area|location|point|meter|bus|farm|plant|country"

LABEL = re.compile(rf"\b({_PLACE}|name|id|output|series|sensor|hub|zoneid|regionid|duid)\b")
IDENTIFIER = re.compile(
    rf"(.+ )?(id|code)|({_PLACE}|pt|unique)id|{_PLACE}|output|series|sensor|index|unnamed 0"
)
DATED = re.compile(r"\b(date|datum|yyyymmdd\w*)\b")
CALENDAR = re.compile(r"week|weekday|wdy|dow|day of (week|year)|jul(ian)? day|quarter")
PUBLISHED = re.compile(r"publish|creat|updat|modif|chang|issue|\b(init|run)\b")
LOCAL_ZONE = re.compile(r"\b([ecmp][sdp]t|[cew]es?t|mes?z|bst|ae[sd]t)\b")

# Unlike EST or CST, these abbreviations leave no doubt about the place or about summer time.
_ZONES = {
    "Europe/Berlin": r"\b(ces?t|mes?z)\b",
    "Europe/Helsinki": r"\bees?t\b",
    "America/New_York": r"\bept\b",
    "America/Chicago": r"\bcpt\b",
    "America/Los_Angeles": r"\bppt\b",
}


@lru_cache(1024)
def words(name: str) -> str:
    """`GMTIntervalEnd` and `gmt_interval_end` both become `gmt interval end`."""
    name = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def part_named(name: str) -> str | None:
    said = words(name)
    return next((part for part, pattern in _PATTERNS.items() if pattern.fullmatch(said)), None)


def side_named(name: str) -> str | None:
    """Whether the name says that its stamps are the starts or the ends of their intervals."""
    if re.search(
        r"\b(start\w*|begin\w*|from|von|anfang|hb)\b|(interval|hour)(start|begin)", words(name)
    ):
        return "start"
    if re.search(r"\b(end|ending|ende|endtime|to|bis|he)\b|(interval|hour)end", words(name)):
        return "end"
    # Australia's market stamps every interval with its end, under these names.
    return "end" if name in ("SETTLEMENTDATE", "INTERVAL_DATETIME") else None


def zone_named(name: str) -> str | None:
    return next((zone for zone, said in _ZONES.items() if re.search(said, words(name))), None)


def utc_offset_named(name: str) -> int | None:
    """Seconds ahead of UTC, for names like `GMTIntervalEnd` and `Time (UTC+01:00)`."""
    if found := re.search(r"(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?", name.upper()):
        return int(f"{found[1]}1") * (int(found[2]) * HOUR + int(found[3] or 0) * 60)
    said = words(name)
    return (
        0 if re.search(r"\b(utc|gmt)|(utc|gmt)\b", said) and not LOCAL_ZONE.search(said) else None
    )
