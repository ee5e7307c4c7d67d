"""Attachments in a request: a PDF goes as it is to a model that takes it, and the rest as text."""

from __future__ import annotations

import json
from dataclasses import replace
from hashlib import blake2b

from ponder.calling.turn import Turn
from ponder.core.codec import dumps
from ponder.core.errors import Unsupported
from ponder.core.messages import Attachment, Message
from ponder.core.model import Profile
from ponder.core.prompts import fill

_STATUS = 422  # as the provider would answer: sending the same again is of no use


def check(model: str, profile: Profile, turn: Turn) -> None:
    """Raise `Unsupported` if a turn has an attachment that the model can take in no form."""
    for message in turn.messages:
        if message.images and not profile.images:
            raise Unsupported(
                f"{model} can't see images, so it was not sent {_name(message.images[0].name)}. "
                "Use a model that can, or describe the image in words.",
                status=_STATUS,
            )
        for file in (f for f in message.files if f.data and not (f.text or profile.pdfs)):
            why = 'getting the text of {} needs: pip install "ponder-agents[attachments]"'
            if file.text is not None:
                why = "{} has no text: it may be a scan. Use a model that does, or run OCR on it."
            why = f"{model} does not take PDFs, and {why.format(_name(file.name))}"
            raise Unsupported(why, status=_STATUS)


def inline(turn: Turn, pdfs: bool) -> Turn:
    """A turn with each file written into its message's text. With `pdfs`, those stay files."""
    prompt = turn.prompts.attachment
    return replace(
        turn, messages=[_inline(m, prompt, pdfs) if m.files else m for m in turn.messages]
    )


def _inline(message: Message, prompt: str, pdfs: bool) -> Message:
    key = "inline", prompt, pdfs
    if key not in message.cache:
        kept = tuple(file for file in message.files if pdfs and file.data)
        texts = [_framed(file, prompt) for file in message.files if file not in kept]
        content = "\n\n".join(filter(None, [*texts, message.content]))
        message.cache[key] = replace(message, content=content, files=kept)
    written: Message = message.cache[key]
    return written


def _framed(file: Attachment, prompt: str) -> str:
    # A text can't hold its own hash, so it can't close its frame and go on as the user.
    tag = blake2b(dumps([file.name, file.text]), digest_size=6).hexdigest()
    name = json.dumps(file.name, ensure_ascii=False).replace("<", r"\u003c").replace(">", r"\u003e")
    return fill(prompt, tag=tag, name=name, text=(file.text or "").rstrip("\n"))


def _name(name: str) -> str:
    return repr(name) if name else "the attachment"
