"""Reading folders in the Agent Skills format (agentskills.io)."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ponder.core.errors import UsageError
from ponder.core.extras import needs

MAX_FILE = 1_000_000  # bytes
MAX_FRONTMATTER = 20_000  # characters
LONGEST = {"name": 64, "description": 4096}  # the format allows 1,024, which real skills exceed

_MAIN = ("SKILL.md", "skill.md")
_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A skill's `SKILL.md`, and the folder that holds its further files."""

    name: str
    description: str
    body: str
    folder: Path

    def files(self) -> Iterator[str]:
        """The path of each further file that `read` gives."""
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                path = Path(parent, name).relative_to(self.folder).as_posix()
                if path not in _MAIN and self._file(path):
                    yield path

    def read(self, path: str) -> str:
        """The text of a file, by its path from the skill's folder. Raises `UsageError`."""
        if (file := self._file(path)) is None:
            raise UsageError(f"The skill {self.name} has no file {path!r}.")
        return _text(file, path)

    def _file(self, path: str) -> Path | None:
        """A file that lies in the folder once links are followed, and is not hidden."""
        try:
            file = (self.folder / path.replace("\\", "/")).resolve()
            hidden = any(part.startswith(".") for part in file.relative_to(self.folder).parts)
            return file if file.is_file() and not hidden else None
        except (OSError, RuntimeError, ValueError):
            return None


def read_skills(folder: Path) -> list[Skill]:
    """The skill that a folder is, or else those that its subfolders are."""
    try:
        own = _main_file(folder)
        inside = (each for each in sorted(folder.iterdir()) if not each.name.startswith("."))
        files = [own] if own else list(filter(None, map(_main_file, inside)))
    except OSError as error:
        raise UsageError(f"{folder} can't be read as a folder: {error.strerror}.") from error
    if not files:
        raise UsageError(f"There is no SKILL.md in {folder}, or in any folder directly inside it.")
    return list(map(_read_skill, files))


def _main_file(folder: Path) -> Path | None:
    return next((folder / name for name in _MAIN if (folder / name).is_file()), None)


def _read_skill(file: Path) -> Skill:
    with needs("skills"):
        import yaml

    text = _text(file, str(file))
    if not (found := _FRONTMATTER.match(text[:MAX_FRONTMATTER])):
        raise UsageError(
            f"{file} must start with YAML between two lines of ---, "
            f"in at most {MAX_FRONTMATTER:,} characters."
        )
    # Errors count lines from the file's first, and pasted text brings no-break spaces.
    source = "\n" * text.count("\n", 0, found.start(1)) + found[1].replace("\xa0", " ")
    try:
        # This loader builds only text, lists and dicts, so a skill can be called "no" or "1.0".
        fields = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(
            f"{file} has invalid YAML. Put a value that holds ': ' in quotes. {error}"
        ) from error
    name, description = (_field(file, fields, key) for key in LONGEST)
    body = text[found.end() :].strip()
    return Skill(unicodedata.normalize("NFKC", name), description, body, file.parent.resolve())


def _field(file: Path, fields: object, key: str) -> str:
    value = fields.get(key) if isinstance(fields, dict) else None
    if not (isinstance(value, str) and 0 < len(value.strip()) <= LONGEST[key]):
        raise UsageError(f"{file} needs a {key}: text of 1 to {LONGEST[key]:,} characters.")
    return " ".join(value.split())


def _text(file: Path, shown_as: str) -> str:
    with needs("skills"):
        import chardet

    try:
        if file.stat().st_size > MAX_FILE:
            raise UsageError(f"{shown_as} is larger than {MAX_FILE:,} bytes.")
        data = file.read_bytes()
        era = chardet.EncodingEra.MODERN_WEB
        found = chardet.detect(data, encoding_era=era, prefer_superset=True, max_bytes=MAX_FILE)
        text = data.decode(found["encoding"] or "")
    except OSError as error:
        raise UsageError(f"{shown_as} can't be read: {error.strerror}.") from error
    except (LookupError, UnicodeDecodeError) as error:
        raise UsageError(f"{shown_as} is not text.") from error
    return re.sub(r"\r\n?", "\n", text)
