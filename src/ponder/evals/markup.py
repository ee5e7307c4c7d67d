"""What the pages of comparisons and backtests share. They are self-contained, with no scripts."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from ponder.console import printable

MAX_TEXT = 4000

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">"""
_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --quiet: light-dark(#59636e, #a0a8b2);
  --bad: light-dark(#b42318, #ff8b80); --held: light-dark(#8a5a00, #f0b849);
  --good: light-dark(#177a43, #5ed18f) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 920px; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h2 { margin: 2rem 0 .5rem; font-size: 1.2rem } h3 { margin: 1.5rem 0 .4rem; font-size: 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .4rem .6rem; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0; white-space: normal; min-width: 8rem }
.quiet, dt, th { color: var(--quiet) } .error { color: var(--bad) } .caution { color: var(--held) }
details { border-top: 1px solid var(--rule); padding: .4rem 0 }
summary { cursor: pointer; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }"""


def document(title: str, style: str, sections: Iterable[str]) -> str:
    """A whole page, of markup and with more style."""
    head = f"{_HEAD}\n<title>{title}</title>\n<style>{_STYLE}{style}\n</style>\n<h1>{title}</h1>"
    return "\n".join([head, *sections, "</html>\n"])


def tag(name: str, text: str, style: str = "", most: int = MAX_TEXT) -> str:
    """Wrap text in an element, shortened and escaped. All text outside the plot passes here."""
    more = f" [{len(text) - most:,} more characters]" if len(text) > most else ""
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(printable(text[:most]))}{more}</{name}>"
