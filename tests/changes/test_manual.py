"""The manual shows what `ponder check` and `ponder undo` really print for its example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["deploying-changes.md", "undo.md"])
def test_the_commands_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (shown,) = re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    for command, output in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", shown, re.M):
        program, *arguments = command.split()
        module = ["-m", "ponder"] * (program == "ponder")
        done = subprocess.run(
            [sys.executable, *module, *arguments],
            cwd=tmp_path,
            env=os.environ | {"XDG_DATA_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.stdout == output, done.stderr
