"""The page that shows a set of figures. It is one file, and loads nothing."""

from base64 import b64encode
from html import escape
from pathlib import Path

from msgspec import Struct, json

from vbl_bs.files.paths import write_whole
from vbl_bs.lab.folder import PLOT, SUMMARY
from vbl_bs.lab.intervals import CONFIDENCE
from vbl_bs.lab.study import Claim

CAPTION = "caption.json"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
nav ul { columns: 24rem; padding: 0; list-style: none; font-size: .92rem }
section { border-top: 1px solid #d8dde4; margin-top: 2rem }
h2 { font-size: 1.15rem }
img { max-width: 100%; max-height: 44rem }
a { color: #0b5cad }
table { border-collapse: collapse; width: 100%; font-size: .92rem }
th, td { text-align: left; padding: .25rem .5rem; border-top: 1px solid #d8dde4 }
td + td { font-weight: 600; width: 30% }
"""


class Caption(Struct, array_like=True):
    """What the page says of a figure. It is stored, as a later run may draw only the others."""

    title: str
    text: str
    trials: int
    claims: list[Claim] = []
    other_releases: list[str] = []  # that ran some of its curves


def write_page(path: Path, sweeps: Path) -> None:
    """Of every sweep in the folder ``sweeps`` that has a caption."""
    links = sections = ""
    for file in sorted(sweeps.glob(f"*/{CAPTION}")):
        name, caption = escape(file.parent.name), json.decode(file.read_bytes(), type=Caption)
        links += f'<li><a href="#{name}">{escape(caption.title) or name}</a></li>\n'
        sections += _section(name, caption, file.parent)
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>vbl-bs: figures</title>
<style>{_STYLE}</style>
<h1>vbl-bs: figures</h1>
<p>The curves of a figure share their random draws. Bars are {CONFIDENCE:.0%} confidence
intervals of the mean. The verdicts on a source's claims are those of the full run with the shipped
settings, and docs/reproduction.md gives the numbers behind them.</p>
<nav><ul>
{links}</ul></nav>
{sections}</html>
"""
    write_whole(path, page)


def _section(name: str, caption: Caption, folder: Path) -> str:
    png, csv = (b64encode((folder / file).read_bytes()).decode() for file in (PLOT, SUMMARY))
    title = escape(caption.title) or name
    kept = "".join(f" It has curves from vbl-bs {escape(r)}." for r in caption.other_releases)
    return f"""<section id="{name}">
<h2>{title}</h2>
<img alt="{title}" src="data:image/png;base64,{png}">
<p>{escape(caption.text)} Trials at each point: {caption.trials}.{kept}
<a download="{name}.csv" href="data:text/csv;base64,{csv}">CSV</a></p>
{_verdicts(caption.claims)}</section>
"""


def _verdicts(claims: list[Claim]) -> str:
    rows = "".join(f"<tr><td>{escape(c.claim)}<td>{escape(c.verdict)}\n" for c in claims)
    return rows and f"<table>\n<tr><th>The source's claim<th>Does it reproduce?\n{rows}</table>\n"
