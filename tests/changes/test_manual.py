"""The manual shows what the commands really print for examples/travel_desk.py."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QUIET = " > /dev/null"
SECONDS = re.compile(r"[\d.]+ s$", re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["../README", "deploying-changes", "backtest", "provenance", "undo"]
)
def test_the_commands_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    (shown,) = re.findall(r"```console\n(.*?)```", text, re.S)
    for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$).*\n)*)", shown, re.M):
        program, *arguments = command.removesuffix(QUIET).split()
        module = ["-m", "ponder"] * (program == "ponder")
        done = subprocess.run(
            [sys.executable, *module, *arguments],
            cwd=tmp_path,
            env=os.environ | {"XDG_DATA_HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        printed = "" if command.endswith(QUIET) else done.stdout
        pattern = r"(?:.*\n)+".join(map(re.escape, SECONDS.sub("", output).split("…\n")))
        assert re.fullmatch(pattern, SECONDS.sub("", printed)), printed
