"""Print the reference for settings from their definitions: python docs/settings.py."""

from pydantic.fields import FieldInfo

from mixcast.cli import grouped_fields, value_word
from mixcast.jobfile import flag
from mixcast.settings import VERBS, Settings

INTRODUCTION = """\
# Settings

<!-- Generated: python docs/settings.py > docs/settings.md -->

Each setting is a flag (`--refit-after 7d`), a key in a job file (`refit_after = "7d"`) and a
Python keyword (`refit_after="7d"`). A flag or a keyword overrides the file. A switch such as
`--screen` is turned off by `--no-screen`. [Sources](sources.md#time) gives the forms of times and
durations.

## Job files

Give a `.toml` file in place of SOURCE or STORE. Its paths are relative to the file.

```toml
horizon = "48h"
timezone = "America/Chicago"
out = "forecast.zarr"
model = "model.zarr"
refit_after = "7d"

[source]                # or just: source = "demand.zarr"
path = "demand/*.csv"
timezone = "UTC"        # a source may have its own reading settings

[[covariates]]
path = "weather.zarr"
variable = "temperature"
```

One file serves every command, and each takes the keys that it knows. `fit` writes to `model`.
In a job with `model`, `max_age` or `catch_up`, `out` is for forecasts: other results need `--out`.
`report`, `export` and `status` read the store at `out`, and take `source` as the truth.
"""


def row(key: str, field: FieldInfo, verbs: list[str]) -> str:
    word = (value_word(field) or "").replace("|", r"\|")
    meaning = field.description
    if isinstance(field.default, bool | int | str):
        default = {True: "on", False: "off"}[field.default] if not word else field.default
        meaning = f"{meaning} Default: {default}."
    return f"| `{f'{flag(key)} {word}'.strip()}` | {', '.join(verbs)} | {meaning} |"


def reference() -> str:
    groups: dict[str, dict[tuple, tuple[FieldInfo, list[str]]]] = {}
    for verb, settings in VERBS.items():
        for title, fields in grouped_fields(settings).items():
            for key, field in fields.items():
                group = groups.setdefault(title, {})
                group.setdefault((key, field.description), (field, []))[1].append(verb)
    lines = [INTRODUCTION]
    for title, group in groups.items():
        heading = "Of each command" if title == Settings.title else title
        lines += [f"## {heading}\n", "| Setting | Commands | Meaning |", "| --- | --- | --- |"]
        lines += [*(row(key, *found) for (key, _), found in group.items()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
