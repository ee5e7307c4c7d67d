"""What a retriever finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document. `source` says which document, for the model to cite."""

    text: str
    source: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
