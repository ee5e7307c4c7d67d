"""`Skills`: instructions that a model reads only when a task calls for them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json
from ponder.core.prompts import fill
from ponder.packs.pack import Pack
from ponder.packs.skill_files import Skill, read_skills
from ponder.runtime import Run
from ponder.tools import Tool, Toolkit

PROMPT = "If one of these skills fits the task, first get its instructions with $tool.\n$skills"
LOAD = "Get the instructions of a skill."
READ = "Read a file that a skill's instructions name."
FILES = "Files of this skill, to read with $tool if you need them: $files"

MAX_FILES_LISTED = 100


class Skills(Pack):
    """A pack that offers a model skills in the Agent Skills format. It needs the `skills` extra.

    The system prompt lists each skill's name and description. The model gets a skill's body with
    the tool `load_skill`, and its further files with `read_skill_file`. No script is run.

    Args:
        folders: Each is a skill, with a `SKILL.md`, or has skills as its subfolders.
        prompt: Lists the `$skills` in the system prompt, and names the `$tool` that loads one.
        prefix: Goes before the name of each tool.
    """

    def __init__(
        self,
        *folders: str | os.PathLike[str],
        prompt: str = PROMPT,
        prefix: str = "",
        name: str = "skills",
    ) -> None:
        skills = _by_name(folders)

        def load(name: str) -> str:
            files = ", ".join(islice(skills[name].files(), MAX_FILES_LISTED))
            note = files and fill(FILES, tool=reader.name, files=files)
            return f"{skills[name].body or skills[name].description}\n\n{note}".strip()

        def read(name: str, path: str) -> str:
            try:
                return skills[name].read(path)
            except UsageError as error:
                raise ToolError(str(error)) from error

        async def before(run: Run) -> None:
            if run.permits(loader):
                lines = (f"- {skill.name}: {skill.description}" for skill in skills.values())
                run.brief(fill(prompt, tool=loader.name, skills="\n".join(lines)))

        which = {"name": {"type": "string", "enum": list(skills)}}
        where = which | {"path": {"type": "string"}}
        tools = [
            _tool("load_skill", which, load, LOAD),
            _tool("read_skill_file", where, read, READ),
        ]
        loader, reader = Toolkit(tools, prefix=prefix).tools
        has_files = any(any(skill.files()) for skill in skills.values())
        super().__init__(name, before=before, tools=[loader, reader] if has_files else [loader])


def _by_name(folders: Sequence[str | os.PathLike[str]]) -> dict[str, Skill]:
    if not folders or not all(isinstance(each, str | os.PathLike) for each in folders):
        raise UsageError(f"Skills takes the path of a folder, or several, not {folders!r}.")
    skills: dict[str, Skill] = {}
    for skill in (each for folder in folders for each in read_skills(Path(folder).expanduser())):
        if (first := skills.setdefault(skill.name, skill)) != skill:
            raise UsageError(
                f"Two skills are called {skill.name!r}: {first.folder}, {skill.folder}"
            )
    return skills


def _tool(name: str, fields: Json, function: Callable[..., str], description: str) -> Tool:
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    return Tool(
        name,
        {"type": "object", **schema},
        function,
        description,
        repeatable=True,
        category="skills",
    )
