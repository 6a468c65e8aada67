"""Probabilistic forecasts of many related series, from multi-output Gaussian processes on Dask."""

import importlib
from types import ModuleType

from mixcast.errors import InputError, MixcastError, TryAgainError

# Python names a subpackage in its parent on first import. Do that now, so the verb keeps the name.
importlib.import_module("mixcast.report")

from mixcast.api import backtest, export, fill, fit, forecast, ingest, report, status  # noqa: E402

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "MixcastError",
    "TryAgainError",
    "backtest",
    "export",
    "fill",
    "fit",
    "forecast",
    "ingest",
    "report",
    "status",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # on demand, since matplotlib is slow to import
        return importlib.import_module("mixcast.report.plots")
    raise AttributeError(f"module 'mixcast' has no attribute {name!r}")
