"""Files that tools make for the user, such as a chart or an export."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from html import escape
from itertools import count
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from ponder.core.errors import UsageError

SHOWN = "[Made the file {name} for the user] {description}"
"""What a model reads in an artifact's place."""
AS_SHOWN = re.compile(r"\[Made the file (.*?) for the user\] ?(.*)", re.DOTALL)

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w-]+=[\w.-]+)*", re.ASCII)
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")


class Artifact:  # not a dataclass, which pydantic would take apart inside a user's model
    """A file for the user. A tool returns one, alone or inside its result.

    The caller finds it in `Outcome.artifacts`. The model is told only its name and description.

    Args:
        name: A file name, such as "sales.png". What a file system forbids becomes an underscore.
        media_type: Such as "image/png".
        data: The file's bytes.
        description: What the model is to know of its content.
    """

    __slots__ = ("data", "description", "media_type", "name")

    def __init__(self, name: str, media_type: str, data: bytes, description: str = "") -> None:
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise UsageError(f'{media_type!r} is not a media type, such as "text/csv".')
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"An Artifact's data is bytes, not a {type(data).__name__}.")
        self.name, self.media_type, self.data = _file_name(name), media_type, bytes(data)
        self.description = description

    def save(self, folder: str | os.PathLike[str] = ".") -> Path:
        """Write the file into a folder, and return its path.

        Nothing is overwritten: beside a different "sales.png" it becomes "sales-2.png".
        """
        path = first = Path(folder).expanduser() / self.name
        first.parent.mkdir(parents=True, exist_ok=True)
        numbers = count(2)
        while not (_created(path, self.data) or _holds(path, self.data)):
            path = first.with_stem(f"{first.stem}-{next(numbers)}")
        return path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self._parts())

    def __repr__(self) -> str:
        return f"<Artifact {self.name}: {self.media_type}, {len(self.data):,} bytes>"

    def _parts(self) -> tuple[object, ...]:
        return self.name, self.media_type, self.data, self.description

    def _repr_html_(self) -> str:
        """For a notebook: a picture, or else a link that downloads the file."""
        name, data = escape(self.name), b64encode(self.data).decode()
        if self.media_type in _PICTURES:  # an SVG's scripts don't run in an <img>
            return f'<img src="data:{self.media_type};base64,{data}" alt="{name}">'
        link = f'href="data:application/octet-stream;base64,{data}" download="{name}"'
        return f"<a {link}>{name}</a> ({len(self.data):,} bytes)"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


def _file_name(name: str) -> str:
    """A name that is safe on any file system, since a model may have chosen it."""
    name = _UNSAFE.sub("_", "".join(c if c.isprintable() else "_" for c in name).strip(". "))
    if len(name.encode()) > 200:
        ending = Path(name).suffix[:10]
        name = name.encode()[:160].decode(errors="ignore").rstrip(". ") + ending
    return name or "artifact"


def _created(path: Path, data: bytes) -> bool:
    try:
        stream = path.open("xb")
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write(data)
    except BaseException:  # half a file would pass for the whole
        path.unlink()
        raise
    return True


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
