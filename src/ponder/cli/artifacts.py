"""The `--out` option: saving a run's artifacts in a folder."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from ponder.cli import terminal
from ponder.cli.options import option
from ponder.core.errors import UsageError
from ponder.core.outcome import Outcome

Out = Annotated[str | None, option("Save the files that tools make in this folder.", "FOLDER")]


def out_folder(name: str | None) -> Path | None:
    """Check `--out` before the run. The path is absolute, since a resume may change folder."""
    if name is None:
        return None
    folder = Path(name).expanduser().absolute()
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError(f"--out can't be used: {existing} is not a folder that you can write to.")
    return folder


def save_artifacts(outcome: Outcome[Any], folder: Path | None, *, stored: bool = True) -> None:
    """Save a run's artifacts, or without a folder say how to. `stored`: the run can be shown."""
    later = f"ponder show {shlex.quote(outcome.run_id)} --out FOLDER" if stored else "add --out"
    if folder is None:
        if names := ", ".join(artifact.name for artifact in outcome.artifacts):
            terminal.note(terminal.labelled("files", f"{names}. To save them: {later}"))
        return
    for artifact in outcome.artifacts:
        try:
            terminal.note(terminal.labelled("saved", str(artifact.save(folder))))
        except OSError as error:
            why = f"Can't save {artifact.name} in {folder}: {error.strerror}. Try again: {later}"
            raise UsageError(why) from error
