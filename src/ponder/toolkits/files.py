"""Reading and writing text files under one folder."""

from __future__ import annotations

import codecs
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json
from ponder.toolkits.spelling import nearest
from ponder.tools import Tool, Toolkit, tool
from ponder.tools.tool import ToolOptions

MAX_LISTED = 200


class FileToolkit(Toolkit):
    """Tools for the files under `root`: `file_read`, `file_list` and `file_write`.

    Args:
        root: The folder. A path that leads out of it, by `..` or by a symlink, is refused.
        read_only: Leave out `file_write`.
        approval: Whether a person must approve each write; or a function that decides, from
            the file's real path relative to `root`.
        max_bytes: The largest file to read, and the most text to write in one call.
        encoding: The files' encoding.
        prefix: Text to add before each tool's name.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        read_only: bool = False,
        approval: bool | Callable[[Path], bool] = True,
        max_bytes: int = 2_000_000,
        encoding: str = "utf-8",
        prefix: str = "",
    ) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise UsageError(f"There is no folder at {self.root}.")
        if max_bytes < 1:
            raise UsageError("max_bytes must be above 0.")
        try:
            self._encoding = codecs.lookup(encoding).name
        except LookupError:
            raise UsageError(f"Unknown encoding {encoding!r}.") from None
        self._max_bytes = max_bytes

        def needs_approval(path: str, **_: object) -> bool:
            try:
                with self._at(path) as file:
                    relative = file.relative_to(self.root)
            except ToolError:
                return True  # the files may change before the call runs
            return approval(relative) if callable(approval) else approval

        tools: list[Tool[..., str]] = [
            tool(f, repeatable=True, category="file") for f in (self.file_read, self.file_list)
        ]
        if not read_only:
            gate = needs_approval if callable(approval) else approval
            write = tool(self.file_write, approval=gate, category="file")
            tools.append(replace(write, options_for=_write_options))
        super().__init__(tools, prefix=prefix)

    def file_read(self, path: str) -> str:
        """Read a text file."""
        with self._at(path) as file:
            if not file.exists():
                raise self._missing(path, file)
            _refuse_unless_regular(path, file)
            with file.open("rb") as stream:
                content = stream.read(self._max_bytes + 1)
            if len(content) > self._max_bytes:
                raise ToolError(f"{path} is larger than the limit of {self._max_bytes:,} bytes.")
            text = content.decode(self._encoding).removeprefix("\N{BYTE ORDER MARK}")
        if "\0" in text:
            raise ToolError(f"{path} is not {self._encoding} text.")
        return text

    def file_list(self, path: str = ".", pattern: str | None = None) -> str:
        """List a folder. With a pattern such as *.txt, search its subfolders too."""
        with self._at(path) as folder:
            if not folder.exists():
                raise self._missing(path, folder)
            entries = sorted(self._search(folder, pattern) if pattern else folder.iterdir())
            lines = [self._line(entry) for entry in entries[:MAX_LISTED]]
        if len(entries) > MAX_LISTED:
            lines.append(f"({MAX_LISTED} of {len(entries):,}; narrow it with a path or a pattern)")
        return "\n".join(lines) or "No files."

    def file_write(self, path: str, text: str, append: bool = False) -> str:
        """Write a text file, replacing it unless append is true."""
        with self._at(path) as file:
            content = text.encode(self._encoding)
            if len(content) > self._max_bytes:
                raise ToolError(f"The text is larger than the limit of {self._max_bytes:,} bytes.")
            if file.exists():
                _refuse_unless_regular(path, file)
            file.parent.mkdir(parents=True, exist_ok=True)
            if append:
                with file.open("a", encoding=self._encoding, newline="") as stream:
                    stream.write(text)
            else:
                _replace(file, content)
        return f"{'Appended' if append else 'Wrote'} {len(text):,} characters to {path}."

    @contextmanager
    def _at(self, path: str) -> Iterator[Path]:
        """Resolve `path` inside the root. Errors become `ToolError`s that don't reveal the root."""
        try:
            real = Path(os.path.realpath(self.root / path))
            # Past a loop of symlinks, the rest of a path comes back unresolved.
            if not real.is_relative_to(self.root) or Path(os.path.realpath(real)) != real:
                raise ToolError(f"{path} is outside the folder. Use a relative path inside it.")
            yield real
        except UnicodeError:
            raise ToolError(f"{path} is not {self._encoding} text.") from None
        except ValueError:
            raise ToolError(f"{path!r} is not a path.") from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None

    def _search(self, folder: Path, pattern: str) -> Iterator[Path]:
        pattern = pattern.removeprefix("**/")
        for parent, _, names in os.walk(folder):  # it does not follow symlinks
            for file in (Path(parent, name) for name in names):
                if fnmatch(file.name, pattern) or fnmatch(str(file.relative_to(folder)), pattern):
                    yield file

    def _line(self, entry: Path) -> str:
        name = entry.relative_to(self.root).as_posix()
        try:
            with self._at(name) as real:
                return f"{name}/" if real.is_dir() else f"{name} ({real.stat().st_size:,} bytes)"
        except ToolError:
            return f"{name} (can't be read)"

    def _missing(self, path: str, file: Path) -> ToolError:
        names = sorted(entry.name for entry in file.parent.glob("*"))
        close = [(file.parent / name).relative_to(self.root) for name in nearest(file.name, names)]
        hint = f"; nearest: {', '.join(place.as_posix() for place in close)}" if close else ""
        return ToolError(f"There is no {path}{hint}.")


def _write_options(arguments: Json) -> ToolOptions:
    """Replacing a file with the same text again is harmless. Appending it again is not."""
    return {} if arguments.get("append") else {"on_repeat": "run"}


def _refuse_unless_regular(path: str, file: Path) -> None:
    if not file.is_file():  # opening a pipe would never return
        raise ToolError(f"{path} is {'a folder' if file.is_dir() else 'not a regular file'}.")


def _replace(file: Path, content: bytes) -> None:
    """Replace a file atomically, so that a failure can't lose its old content."""
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                file.open("ab").close()  # a rename would get past a read-only file's protection
                shutil.copymode(file, draft)
            stream.write(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
