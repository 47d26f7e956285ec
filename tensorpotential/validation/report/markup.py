"""Builds the HTML of the report.

A plain string is always escaped, and only an `Html` object is taken as markup. So the name of a
file or of a structure cannot break the page.
"""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources


@dataclass(frozen=True)
class Html:
    """A piece of finished HTML. Pieces are joined with +."""

    source: str = ""

    def __add__(self, other: "Html") -> "Html":
        return Html(self.source + other.source)


Content = Html | str


def join(parts: Iterable[Content]) -> Html:
    """Join pieces of HTML and of text. The text is escaped."""
    return Html("".join(x.source if isinstance(x, Html) else html.escape(str(x)) for x in parts))


def _opening(name: str, attributes: Mapping[str, str]) -> str:
    pairs = (f' {key.rstrip("_")}="{html.escape(x)}"' for key, x in attributes.items() if x)
    return f"<{name}{''.join(pairs)}>"


def tag(name: str, *content: Content, **attributes: str) -> Html:
    """An element with this content. Write the attribute class as `class_`."""
    return Html(f"{_opening(name, attributes)}{join(content).source}</{name}>")


def note(text: str) -> Html:
    """A paragraph of explanation."""
    return tag("p", text, class_="note")


def table(name: str, head: Sequence[Html], rows: Iterable[Sequence[Html]]) -> Html:
    """A table with the id `name`. `head` holds whole rows, and each of `rows` holds cells."""
    body = tag("tbody", *(tag("tr", *cells) for cells in rows))
    return tag("div", tag("table", tag("thead", *head), body, id=name), class_="scroll")


def figure(png: bytes, title: str, remark: str = "", kind: str = "") -> Html:
    """An embedded image with a title and a caption. `kind` is its CSS class."""
    address = "data:image/png;base64," + base64.b64encode(png).decode()
    image = Html(_opening("img", {"src": address, "alt": title}))
    return tag("figure", tag("h3", title), image, tag("figcaption", remark), class_=kind)


def gallery(figures: Iterable[Html]) -> Html:
    """Figures side by side, in as many rows as the window needs."""
    return tag("div", *figures, class_="gallery")


def legend(colours: Mapping[str, str]) -> Html:
    """The names of the sets, each with its colour."""
    keys = (tag("span", tag("i", style=f"background:{x}"), name) for name, x in colours.items())
    return tag("p", *keys, class_="legend")


def _with_code(text: str) -> Html:
    """Text in which the parts between backticks are shown as code."""
    return join(tag("code", x) if k % 2 else x for k, x in enumerate(text.split("`")))


def page(title: str, verdict: str, warnings: Sequence[str], sections: Mapping[str, Html]) -> bytes:
    """The whole document: the verdict, the warnings, and then the sections under their titles."""
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html('<link rel="icon" href="data:,">'),  # or browsers ask for favicon.ico
        tag("title", title),
        tag("style", Html(style)),
    )
    alert = tag("ul", *(tag("li", _with_code(text)) for text in warnings))
    body = tag(
        "body",
        tag("h1", title),
        tag("p", _with_code(verdict), id="verdict"),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        tag("aside", tag("strong", "Before you run MD"), alert) if warnings else "",
        *(tag("section", tag("h2", name), x, id=anchors[name]) for name, x in sections.items()),
    )
    document = f"<!DOCTYPE html>\n{tag('html', head, body, lang='en').source}\n"
    return document.encode(errors="backslashreplace")  # for a file name that is not valid UTF-8
