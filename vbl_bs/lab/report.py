"""The page that shows a set of figures. It is one file, and loads nothing."""

from base64 import b64encode
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import NamedTuple

from vbl_bs.files.paths import atomic
from vbl_bs.lab.intervals import CONFIDENCE

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
nav ul { columns: 24rem; padding: 0; list-style: none; font-size: .92rem }
section { border-top: 1px solid #d8dde4; margin-top: 2rem }
h2 { font-size: 1.15rem }
img { max-width: 100%; max-height: 44rem }
a { color: #0b5cad }
"""


class Exhibit(NamedTuple):
    title: str
    caption: str
    trials: int
    png: bytes
    csv: bytes


def write_page(path: Path, heading: str, exhibits: Mapping[str, Exhibit]) -> None:
    """``exhibits`` are keyed by the names of their files."""
    links = "".join(
        f'<li><a href="#{escape(name)}">{escape(exhibit.title or name)}</a></li>\n'
        for name, exhibit in exhibits.items()
    )
    sections = "".join(_section(escape(name), exhibit) for name, exhibit in exhibits.items())
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(heading)}</title>
<style>{_STYLE}</style>
<h1>{escape(heading)}</h1>
<p>The curves of a figure share their random draws. Bars are {CONFIDENCE:.0%} confidence
intervals of the mean.</p>
<nav><ul>
{links}</ul></nav>
{sections}</html>
"""
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _section(name: str, exhibit: Exhibit) -> str:
    title = escape(exhibit.title) or name
    return f"""<section id="{name}">
<h2>{title}</h2>
<img alt="{title}" src="data:image/png;base64,{b64encode(exhibit.png).decode()}">
<p>{escape(exhibit.caption)} Trials at each point: {exhibit.trials}.
<a download="{name}.csv" href="data:text/csv;base64,{b64encode(exhibit.csv).decode()}">CSV</a></p>
</section>
"""
