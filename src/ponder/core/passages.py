"""What a retriever finds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document. `source` says which document, for the model to cite."""

    text: str
    source: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)


def cited_in(answer: str) -> set[str]:
    """The numbers, as written, of the passages that an answer cites as [1] or [1, 2]."""
    marks = " ".join(re.findall(r"\[[\d,; ]+\]", answer))
    return set(re.findall(r"\d+", marks))
