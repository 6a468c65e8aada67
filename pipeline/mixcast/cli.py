"""The command line: a command for each verb, with its flags generated from its settings."""

import importlib
import inspect
import json
import logging
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

import mixcast
from mixcast import logs
from mixcast.errors import MixcastError
from mixcast.jobfile import flag, resolve
from mixcast.settings import VERBS, Settings, Shown

_SOURCE = "SOURCE", "Data (zarr, NetCDF or tables; a path, a glob or a URL) or a .toml job file."
_STORE = "STORE", "A forecast store, or the job file that publishes to it."
_DEMO = "Simulate a congested grid, forecast its prices on a local cluster and write a report."
_COMMANDS = {
    "forecast": (
        _SOURCE,
        "Forecast every output and publish the issue.\n\n"
        "A later --at appends an issue to --out, and repeating a run changes nothing.",
        "demand.nc --horizon 48h --timezone America/Chicago --out forecast.zarr",
    ),
    "fit": (
        _SOURCE,
        "Fit a model and save it, so that forecast --model need read only recent data.",
        "demand.nc --horizon 48h --out model.zarr",
    ),
    "backtest": (
        _SOURCE,
        "Make past issues from what was known at the time, and score them.",
        "demand.nc --horizon 48h --start 2024-01-03T11:00Z --every 15d --count 24 --out test.zarr",
    ),
    "fill": (
        _SOURCE,
        "Fill gaps and glitches from the other outputs and from both sides.",
        "demand.nc --out filled.zarr",
    ),
    "ingest": (
        ("FILES...", "CSV, TSV, Excel or Parquet files, compressed or not."),
        "Add operators' tables to a history store.",
        "prices/*.csv --timezone America/New_York --out history.zarr",
    ),
    "report": (
        _STORE,
        "Write a report as one HTML file that works offline.",
        "forecast.zarr --truth demand.nc --out report.html",
    ),
    "export": (
        _STORE,
        "Write issues as CSV, Parquet or NetCDF.",
        "forecast.zarr --out forecast.csv",
    ),
    "status": (
        _STORE,
        "Show the latest issue, its age, its model and the lock.",
        "forecast.zarr --max-age 2h --json",
    ),
}

app = typer.Typer(
    help="Probabilistic forecasts of many related series. To see one: mixcast demo",
    epilog="Exit status: 0 done, 2 bad input or settings, 75 try again later, 1 anything else.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing it would make help half as slow again
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class _Sectioned(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or Settings.title
            name, meaning = parameter.get_help_record(ctx) or ("", "")
            if parameter.param_type_name == "argument":
                title, name = "Arguments", str(parameter.metavar)
            sections.setdefault(title, []).append((name, meaning))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mixcast {mixcast.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None: ...


@app.command(help=_DEMO, short_help=_DEMO)
def demo(directory: Annotated[str, typer.Argument(metavar="DIR")] = "mixcast-demo") -> None:
    from mixcast.demo import run_demo

    print(run_demo(directory))


def _command(verb: str) -> Callable[..., None]:
    def command(source: Any, as_json: bool = False, **flags: Any) -> None:
        if verb == "ingest" and len(source) == 1:
            source = source[0]
        logs.configure(flags["log_format"] or "text")  # for a mistake in the settings themselves
        data, settings = resolve(verb, source, {k: v for k, v in flags.items() if v != []})
        logs.configure(settings.log_format)
        if "out" in VERBS[verb].model_fields and settings.out is None:
            shared = verb != "forecast" and str(source).endswith(".toml")
            why = " A schedule's own out is kept for its forecasts." if shared else ""
            raise mixcast.InputError(f"--out is missing: say where to write the result.{why}")
        if getattr(settings, "cluster", None) == "local":
            importlib.import_module("mixcast.cluster.spawning").give_workers_a_head_start()
        module = importlib.import_module(f"mixcast.verbs.{verb}")
        result = module.run(data, settings)
        print(json.dumps(result, indent=2) if as_json else module.describe(result, settings))
        if verb == "status":
            raise typer.Exit(result["exit_status"])

    word, meaning = _COMMANDS[verb][0]
    kind = list[str] if verb == "ingest" else str
    parameters = [_parameter("source", kind, typer.Argument(..., metavar=word, help=meaning))]
    if verb == "status":
        parameters.append(
            _parameter("as_json", bool, typer.Option(False, "--json", help="As JSON."))
        )
    for title, fields in grouped_fields(VERBS[verb]).items():
        parameters += [_option(key, field, title) for key, field in fields.items()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def grouped_fields(settings: type[Settings]) -> dict[str, dict[str, FieldInfo]]:
    """A verb's fields under the titles of the classes that define them, its own first."""
    groups: dict[str, dict[str, FieldInfo]] = {Settings.title: {}}
    for key, field in settings.model_fields.items():
        owner = next(kind for kind in settings.__mro__ if key in inspect.get_annotations(kind))
        groups.setdefault(vars(owner).get("title", Settings.title), {})[key] = field
    return groups


def value_word(field: FieldInfo) -> str | None:
    """What stands for a field's value in help. A switch has none."""
    kinds = (field.annotation, *get_args(field.annotation))
    if choices := next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None):
        return "|".join(choices)
    return next((mark.word for mark in field.metadata if isinstance(mark, Shown)), None)


def _option(key: str, field: FieldInfo, title: str) -> inspect.Parameter:
    # Values pass through as text, so that flags, job files and keywords are checked in one place.
    word, name, meaning = value_word(field), flag(key), field.description
    kind: Any = str | None
    if word is None:
        kind, name = bool | None, f"{name}/{flag('no_' + key)}"
    elif any(isinstance(mark, Shown) and mark.repeats for mark in field.metadata):
        kind = list[str] | None
    elif len(word) > 12:
        word, meaning = "NAME", f"{meaning} One of: {word.replace('|', ', ')}."
    option = typer.Option(None, name, metavar=word, help=meaning, rich_help_panel=title)
    return _parameter(key, kind, option)


def _parameter(name: str, kind: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


for _verb, (_, _help, _example) in _COMMANDS.items():
    _epilog = f"\b\nExample: mixcast {_verb} {_example}"  # the mark keeps it on one line
    _texts: dict[str, Any] = {"help": _help, "short_help": _help.partition("\n")[0]}
    app.command(_verb, cls=_Sectioned, epilog=_epilog, **_texts)(_command(_verb))


def main() -> None:
    logs.configure("text")
    # Unwind on SIGTERM as on Ctrl-C, so that workers stop and the lock is released.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (MixcastError, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(getattr(error, "exit_status", 1))
