"""A second name for whatever needs double quotes: inside JSON, a small model seldom writes any."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ponder.toolkits.csv.names import keywords, quote
from ponder.toolkits.csv.results import Table

ONLY_TABLE = "data"

_CONSTANT = re.compile(r"current_\w+|session_user|localtime(stamp)?")  # valid with no such column


def plain_names(tables: Sequence[Table], *, columns_only: bool) -> dict[str, str]:
    """From each name that needs quotes to one that needs none, unless it could mean two things."""
    own = {table.name for table in tables}
    names = own | {column.name for table in tables for column in table.columns}
    awkward = names - own if columns_only else names
    plain = {name: _plain(name) for name in awkward if quote(name) != name}
    if len(own) == 1:  # a long name is misspelt, or shunned
        plain |= dict.fromkeys(own & plain.keys(), ONLY_TABLE)
    meanings = {(name.lower(), plain.get(name, name).lower()) for name in names}
    uses = Counter(short for _, short in meanings)
    return {name: short for name, short in sorted(plain.items()) if short and uses[short] == 1}


def _plain(name: str) -> str:
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in name.replace("%", " pct "))
    word = "_".join("".join(kept).lower().split())
    if word[:1].isdigit():
        return f"c{word}"
    taken = keywords().get(word, "column_name") != "column_name" or _CONSTANT.fullmatch(word)
    return f"{word}_" if taken else word
