"""A job file and the flags or keywords that override it -> a source and checked settings."""

import difflib
import glob
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mixcast.errors import InputError
from mixcast.settings import VERBS, Input, Modelling, Reading, Settings

_PATH_KEYS = {"source", "path", "out", "model", "covariates", "aggregates", "mixing", "truth"}
_READS_A_STORE = {"report", "export", "status"}
_OF_A_SCHEDULE = {"model", "max_age", "catch_up"}


def resolve(verb: str, source: Any, given: Mapping[str, Any]) -> tuple[Any, Any]:
    """The data that `verb` works on, and its settings. `source` is data or names a job file."""
    given = {key: value for key, value in given.items() if value is not None}
    _refuse_unknown(given, VERBS[verb].model_fields, verb)
    if not (isinstance(source, str | Path) and str(source).endswith(".toml")):
        return source, _checked(VERBS[verb], given, {})

    job = _for_verb(verb, _read(Path(source)))
    if "source" not in job:
        key = "out" if verb in _READS_A_STORE else "source"
        raise InputError(f'{source}: there is nothing to read. Add a line {key} = "PATH".')
    data = job.pop("source")
    origins = {key: f"{source}: {key}" for key in job if key not in given}
    if isinstance(data, dict):
        # A source's zone is that of its stamps, so --timezone moves only the job's own clock.
        data |= {
            key: given[key] for key in given.keys() & Reading.model_fields.keys() - {"timezone"}
        }
        data = _checked(Input, data, {key: f"{source}: source.{key}" for key in [*data, "path"]})
    return data, _checked(VERBS[verb], job | given, origins)


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _read(path: Path) -> dict[str, Any]:
    try:
        job = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the job file's path.") from None
    except ValueError as error:
        raise InputError(f"{path}: this is not UTF-8 TOML: {error}. Mend the file.") from None
    job = {key.replace("-", "_"): value for key, value in job.items()}
    known = {"source", *(key for settings in VERBS.values() for key in settings.model_fields)}
    _refuse_unknown(job, known, str(path))
    return _anchored(job, path.parent)


def _for_verb(verb: str, job: dict[str, Any]) -> dict[str, Any]:
    """One file describes a whole job, and each verb takes its own part."""
    if verb == "fit" and "model" in job:
        job["out"] = job["model"]
    elif verb not in {"forecast", *_READS_A_STORE} and job.keys() & _OF_A_SCHEDULE:
        job.pop("out", None)  # anything but forecasts there would stop the schedule
    if verb == "forecast" and "refit_after" in job:
        # The file says how to refit, so a key that it has lost is not taken from the old model.
        shaping = Modelling.model_fields | {"timezone": Reading.model_fields["timezone"]}
        job = {key: field.default for key, field in shaping.items()} | job
    if verb in _READS_A_STORE:
        truth, store = job.pop("source", None), job.pop("out", None)
        job = ({"truth": truth} if truth else {}) | job | ({"source": store} if store else {})
    return {key: job[key] for key in job.keys() & {"source", *VERBS[verb].model_fields}}


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Make a job's paths relative to its file."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, key) for item in value]
    if not isinstance(value, str) or not value or "://" in value:
        return value
    if key in _PATH_KEYS or (key == "cluster" and value.endswith(".toml")):
        is_pattern = key in {"source", "path", "covariates"} and "*" in value
        return str(
            Path(glob.escape(str(folder)) if is_pattern else folder, Path(value).expanduser())
        )
    return value


def _refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    known = sorted(known)
    for key in keys:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1)
            mend = f"Did you mean {nearest[0]!r}?" if nearest else f"Use: {', '.join(known)}."
            raise InputError(f"{where}: there is no setting {key!r}. {mend}")


def _checked(kind: type[Settings], values: dict[str, Any], origins: Mapping[str, str]) -> Any:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
    key = str(first["loc"][0])
    where = origins.get(key, flag(key))
    if first["type"] == "extra_forbidden":
        _refuse_unknown([str(first["loc"][-1])], Input.model_fields, where)
    if first["type"] == "missing":
        raise InputError(f'{where}: there is nothing to read. Add a line path = "PATH".')
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    raise InputError(f"{where} cannot be {first['input']!r}: {cause}.")
