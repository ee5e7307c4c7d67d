"""Reading, searching and changing text files under one folder."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from typing import Any

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json
from ponder.toolkits import file_changes
from ponder.toolkits.spelling import nearest
from ponder.tools import Tool, ToolContext, Toolkit, tool
from ponder.tools.tool import ToolOptions

MAX_LISTED = 200
MAX_MATCHES = 50
EXCERPT = 200  # characters

_MARK = "\N{BYTE ORDER MARK}"
# UTF-32 comes first, since its mark begins with that of UTF-16.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_CHANGING = threading.Lock()  # calls run side by side, and an edit must not overwrite another


@dataclass(frozen=True)
class _Text:
    """A file's text, with what it takes to save it in the same form."""

    text: str
    encoding: str
    mark: str


class FileToolkit(Toolkit):
    """Tools for the text files under `root`.

    `file_read`, `file_list` and `file_search` read them; `file_write` and `file_edit` change them.
    Both have an undo, for which the run's journal keeps the bytes that they replaced.

    Args:
        root: The folder. A path that leads out of it, by `..` or by a symlink, is refused.
        read_only: Leave out `file_write` and `file_edit`.
        approval: Whether a person must approve each change; or a function that decides, from
            the file's real path relative to `root`.
        max_bytes: The largest file to read, and the most text to write in one call.
        encoding: The encoding of files that have no byte order mark.
        untrusted: Whether another tool's side effect with an argument from a file waits for a
            person. Changes to the files themselves then wait only for `approval`.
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
        untrusted: bool = True,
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

        reading = (self.file_read, self.file_list, self.file_search)
        reader = tool(repeatable=True, category="file", untrusted=untrusted)
        tools: list[Tool[..., str]] = [reader(each) for each in reading]
        if not read_only:
            gate = needs_approval if callable(approval) else approval
            # An edit must quote its file, and what is written is as untrusted when it is read.
            terms = ToolOptions(approval=gate, category="file", undo=self._undo)
            terms["allow_untrusted"] = untrusted
            write = tool(self.file_write, **terms)
            edit = tool(self.file_edit, **terms)
            tools.append(replace(write, options_for=_write_options))
            tools.append(replace(edit, options_for=_edit_options))
        super().__init__(tools, prefix=prefix)

    def file_read(self, path: str) -> str:
        """Read a text file."""
        return self._read(path).text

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

    def file_search(self, text: str, path: str = ".", pattern: str | None = None) -> str:
        """Find the lines that contain a text, in a file or all through a folder. Ignores case.

        Args:
            text: The exact words, on one line. Not a regular expression.
            pattern: Search only files with such a name, as in *.txt.
        """
        if not text.strip() or "\n" in text:
            raise ToolError("Give one line of text to search for.")
        wanted = re.compile(re.escape(text), re.IGNORECASE)
        with self._at(path) as start:
            if not start.exists():
                raise self._missing(path, start)
            is_folder = start.is_dir()
            files = sorted(self._search(start, pattern or "*")) if is_folder else [start]
        lines, unread = list[str](), list[str]()
        for file in files:
            if any(part.startswith(".") for part in file.relative_to(start).parts):
                continue
            name = file.relative_to(self.root).as_posix()
            try:
                lines += _matches(name, self._read(name).text, wanted)
            except ToolError:
                if not is_folder:
                    raise
                unread.append(name)
            if len(lines) > MAX_MATCHES:
                lines[MAX_MATCHES:] = [f"(the first {MAX_MATCHES} matches; narrow the search)"]
                break
        lines = lines or ["No matches."]
        if unread:
            names = ", ".join(unread[:5]) + (f" and {len(unread) - 5:,} more" if unread[5:] else "")
            lines.append(f"(not searched, being too large or not readable as text: {names})")
        return "\n".join(lines)

    def file_write(
        self, path: str, text: str, append: bool = False, ctx: ToolContext[Any] | None = None
    ) -> str:
        """Write a text file, replacing it unless append is true."""
        with _CHANGING, self._at(path) as file:
            content = self._encoded(text, self._encoding)
            if file.exists():
                _refuse_unless_regular(path, file)
            new = len([*takewhile(lambda each: not each.exists(), [file, *file.parents])])
            file.parent.mkdir(parents=True, exist_ok=True)
            if append:
                with file.open("a+b") as stream:
                    stream.seek(0)
                    marked = _marked_encoding(stream.read(4))
                    content = self._encoded(text, marked) if marked else content
                    change = file_changes.addition(stream.seek(0, os.SEEK_END), content)
                    stream.write(content)
            else:
                change = self._overwrite(file, content)
            self._keep(ctx, file, change, new)
        return f"{'Appended' if append else 'Wrote'} {len(text):,} characters to {path}."

    def file_edit(
        self,
        path: str,
        old: str,
        new: str,
        replace_all: bool = False,
        ctx: ToolContext[Any] | None = None,
    ) -> str:
        """Replace an exact piece of a text file, and keep the rest.

        Args:
            old: The text to replace, copied exactly. It must occur once, unless replace_all.
        """
        if not old or old == new:
            raise ToolError("Give the text to replace as old, and a different text as new.")
        with _CHANGING, self._at(path) as file:
            was = self._read(path)
            if was.text.count("\r\n") * 2 > was.text.count("\n"):  # models end lines with \n alone
                as_saved, new = (re.sub(r"\r?\n", "\r\n", each) for each in (old, new))
                old = as_saved if as_saved in was.text else old
            if (first := was.text.find(old)) < 0:
                raise ToolError(f"That text is not in {path}. Read the file, and copy it exactly.")
            if not replace_all and was.text.find(old, first + 1) >= 0:
                raise ToolError(
                    f"That text is in {path} more than once. "
                    "Include more of the text around it, or set replace_all."
                )
            count = was.text.count(old)
            if len(was.text) + count * (len(new) - len(old)) > self._max_bytes:
                raise self._too_large("The text")
            content = self._encoded(was.mark + was.text.replace(old, new), was.encoding)
            self._keep(ctx, file, self._overwrite(file, content))
        return f"Made {count:,} replacement{'s' if count > 1 else ''} in {path}."

    def _overwrite(self, file: Path, content: bytes) -> Json:
        """Replace a file, and return the change. That is empty if the old content is lost."""
        change: Json = {}
        with suppress(PermissionError):
            if not file.exists():
                change = file_changes.addition(0, content)
            elif file.stat().st_size <= self._max_bytes:
                change = file_changes.difference(file.read_bytes(), content)
        _replace(file, content)
        return change

    def _keep(self, ctx: ToolContext[Any] | None, file: Path, change: Json, new: int = 0) -> None:
        """`new` counts what the call created: the file, and then the folders above it."""
        if ctx and change:
            ctx.undo_data.update(change, path=file.relative_to(self.root).as_posix(), new=new)

    def _undo(self, path: str, ctx: ToolContext[Any]) -> None:
        if not (change := ctx.undo_data):
            raise ToolError(f"What {path} held before was not kept.")
        with _CHANGING, self._at(change["path"]) as file:
            if not file_changes.is_intact(file, change):
                raise ToolError(f"{path} has changed since, so it is left as it is.")
            if change["new"]:
                file.unlink()
                with suppress(OSError):  # a folder that has other files by now stays
                    for folder in file.parents[: change["new"] - 1]:
                        folder.rmdir()
            elif file_changes.is_addition(change):
                os.truncate(file, change["at"])
            else:
                _replace(file, file_changes.reverted(file.read_bytes(), change))

    def _read(self, path: str) -> _Text:
        with self._at(path) as file:
            if not file.exists():
                raise self._missing(path, file)
            _refuse_unless_regular(path, file)
            with file.open("rb") as stream:
                content = stream.read(self._max_bytes + 1)
            if len(content) > self._max_bytes:
                raise self._too_large(path)
            encoding = _marked_encoding(content) or self._encoding
            text = content.decode(encoding)
        if "\0" in text:
            raise ToolError(f"{path} is not {encoding} text.")
        return _Text(text.removeprefix(_MARK), encoding, _MARK if text.startswith(_MARK) else "")

    def _encoded(self, text: str, encoding: str) -> bytes:
        try:
            content = text.encode(encoding)
        except UnicodeEncodeError as error:
            raise ToolError(f"{text[error.start]!r} can't be saved as {encoding}.") from None
        if len(content) > self._max_bytes:
            raise self._too_large("The text")
        return content

    def _too_large(self, what: str) -> ToolError:
        return ToolError(f"{what} is larger than the limit of {self._max_bytes:,} bytes.")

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


def _edit_options(arguments: Json) -> ToolOptions:
    """An edit that leaves its old text in place, as an insertion does, would be made twice."""
    return {} if arguments["old"] in arguments["new"] else {"on_repeat": "run"}


def _marked_encoding(content: bytes) -> str | None:
    """The encoding that a byte order mark states, if there is one."""
    return next((name for name in _MARKED if content.startswith(_MARK.encode(name))), None)


def _matches(name: str, text: str, wanted: re.Pattern[str]) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if found := wanted.search(line):
            start = max(0, found.start() - EXCERPT // 2) if len(line) > EXCERPT else 0
            before, after = "…" * (start > 0), "…" * (start + EXCERPT < len(line))
            yield f"{name}:{number}: {before}{line[start : start + EXCERPT].strip()}{after}"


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
