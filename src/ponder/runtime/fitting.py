"""The form in which one model is shown a message's attachments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ponder.core.codec import as_text
from ponder.core.messages import Attachment, Message
from ponder.core.model import Profile
from ponder.core.prompts import Prompts, fill
from ponder.core.text import names_attached, preview

PICTURE_TOKENS = 1000  # of an image, or of a PDF's page, which a provider shows as one too
MAX_WHOLE_PAGES = 100  # a provider may refuse more, so those go as text


class Fitted(NamedTuple):
    """A message for a model, and the names of the attachments that it does not show in full."""

    message: Message
    clipped: tuple[str, ...]
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Fitting:
    """What a model takes, and how many tokens it has for the PDFs of one message."""

    profile: Profile
    room: float

    def __call__(self, message: Message, page: int, prompts: Prompts, *, needed: bool) -> Fitted:
        """Page a message's files, but for the PDFs that can go whole.

        What the model can take in no form stays if it is `needed`, so that the request is refused.
        Otherwise a note takes its place, or it would hold up every later call.
        """
        paged = preview(message, page, prompts) if message.files else message
        if self._takes_whole([file for file in message.files if file.data]):
            files = (a if a.data else b for a, b in zip(message.files, paged.files, strict=True))
            paged = replace(message, files=tuple(files), ref="")
        pairs = zip(message.files, paged.files, strict=True)
        clipped = tuple(a.name or "An attachment" for a, b in pairs if a.text != b.text)
        images = () if self.profile.images else paged.images
        scans = () if self.profile.pdfs else tuple(file for file in paged.files if file.data)
        if needed or not (images or scans):
            return Fitted(paged, clipped)
        names = names_attached(Message("user", images=images, files=scans))
        told = replace(
            paged,
            content=f"{paged.content}\n{fill(prompts.left_out, names=as_text(names))}".strip(),
            images=() if images else paged.images,
            files=tuple(file for file in paged.files if file not in scans),
            ref="",
        )
        return Fitted(told, clipped, names)

    def _takes_whole(self, pdfs: list[Attachment]) -> bool:
        if not (pdfs and self.profile.pdfs):
            return False
        return (
            sum(map(_pages, pdfs)) <= MAX_WHOLE_PAGES and sum(map(file_tokens, pdfs)) <= self.room
        )


def file_tokens(file: Attachment) -> int:
    """A rough count of the tokens that a file takes, with its frame."""
    pictures = PICTURE_TOKENS * _pages(file) if file.data else 0
    return len((file.text or "").encode(errors="replace")) // 3 + 50 + pictures


def _pages(file: Attachment) -> int:
    return (file.text or "").count("\n[Page ") + 1
