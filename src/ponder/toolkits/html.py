"""HTML as text."""

from __future__ import annotations

import warnings

from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.tools import tool

with needs("web"), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "SOCKS support")  # for a downloader that is not used here
    import trafilatura

MAX_LENGTH = 5_000_000


@tool(repeatable=True, category="web")
def html_to_text(html: str) -> str:
    """The main text of an HTML page, as Markdown."""
    if len(html) > MAX_LENGTH:
        raise ToolError(f"The HTML is longer than {MAX_LENGTH:,} characters.")
    whole = "<html" in html.lower()
    return main_text(html if whole else f"<html><body>{html}</body></html>")


def main_text(html: str | bytes, url: str | None = None) -> str:
    """Without scripts, menus and footers. Links are made absolute against `url`."""
    text = trafilatura.extract(
        html, url, output_format="markdown", include_links=True, favor_recall=True
    )
    return text or trafilatura.html2txt(html)
