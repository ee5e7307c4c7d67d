"""What an answer says that it rests on: pages that its provider read, and retrieved passages."""

from __future__ import annotations

from ponder.core.codec import as_text, decode
from ponder.core.messages import Json
from ponder.core.passages import cited_in
from ponder.journal.log import Journal
from ponder.journal.records import Asked, Source


def pages(journal: Journal, *, unchecked: bool = False) -> list[Json]:
    """The `url` and `title` of each web page that the answer cites.

    No pack reads them, so where one must pass the answer, they come only if `unchecked`.
    """
    if not journal.end or journal.end.output is None:
        return []
    titles = {
        page["url"]: page["title"]
        for asked in journal.of_kind(Asked)
        for page in asked.message.get("citations", ())
        if journal.speaks(asked.key) and (unchecked or not journal.is_held(asked.key))
    }
    on_the_web = (url for url in titles if url.startswith(("https://", "http://")))
    return [{"url": url, "title": titles[url]} for url in on_the_web]


def passages(journal: Journal) -> list[Json]:
    """The `number`, `source` and `text` of each passage that the answer cites, as in "[1]"."""
    cited = cited_in(as_text(decode(journal.end.output)) if journal.end else "")
    kept = {s.number: decode(s.passage) for s in journal.of_kind(Source) if str(s.number) in cited}
    return [{"number": n, "source": p["source"], "text": p["text"]} for n, p in kept.items()]
