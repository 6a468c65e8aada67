"""Pieces of a page. Only `Markup` is taken as HTML; every other value is escaped."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "mixcast", "text.usetex": False}


class Markup(str):
    pass


def tag(name: str, /, *children: Any, **attributes: str) -> Markup:
    """An element. `name` may end in a class, as in `p.note`. None is left out."""
    name, _, style = name.partition(".")
    attributes |= {"class": style} if style else {}
    opening = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    if name in ("img", "meta"):
        return Markup(f"<{name}{opening}>")
    inner = (c if isinstance(c, Markup) else html.escape(str(c)) for c in children if c is not None)
    return Markup(f"<{name}{opening}>{''.join(inner)}</{name}>")


def table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    top = tag("thead", tag("tr", *(tag("th", name) for name in head)))
    return tag("div.scroll", tag("table", top, tag("tbody", *body)))


def chart(
    title: str, note: str | None, plot: Callable[..., Axes], *args: Any, **kwargs: Any
) -> Markup:
    """An image rather than inline SVG, so that nothing in it can run or restyle the page."""
    drawing = io.StringIO()
    with mpl.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser sets the text
        figure = Figure((4.4, 2.6), layout="constrained")
        plot(*args, **kwargs, ax=figure.add_subplot())
        figure.savefig(drawing, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue().encode()).decode()
    caption = tag("figcaption", tag("b", title), note and tag("span", note))
    return tag("figure", caption, tag("img", src=source, alt=f"Chart: {title}"))


def document(title: str, *body: Markup | None) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("title", title),
        tag("style", Markup(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    return "<!doctype html>\n" + tag("html", head, tag("body", *body), lang="en")
