"""Write one HTML file that shows a store's forecasts, and how good they were."""

from pathlib import Path
from typing import Any

from mixcast.errors import InputError
from mixcast.report.files import replacing
from mixcast.report.page import render
from mixcast.report.review import Review
from mixcast.settings import ReportSettings


def run(source: Any, settings: ReportSettings) -> Path:
    if not settings.out or not settings.out.lower().endswith((".html", ".htm")):
        raise InputError("--out must name a file that ends in .html.")
    with replacing(settings.out) as path:
        page = render(Review(source, settings.truth, settings), settings.output, settings.heading)
        path.write_text(page, encoding="utf-8")
    return Path(settings.out).expanduser()


def describe(result: Path, settings: ReportSettings) -> str:
    return f"{result}: open it in a browser"
