"""The reference in docs/cli.md is written from the commands themselves.

To write it again: python tests/cli/test_reference.py
"""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import typer.main

from ponder.cli.app import app
from ponder.cli.options import Setup

PAGE = Path(__file__).parents[2] / "docs/cli.md"
MARK = "<!-- Generated from here on: python tests/cli/test_reference.py -->\n"
SHARED = {field.name for field in fields(Setup)}


def commands(group, prefix="ponder"):
    for name, command in getattr(group, "commands", {}).items():
        yield f"{prefix} {name}", command
        yield from commands(command, f"{prefix} {name}")


def table(parameters):
    context, rows = typer.Context(typer.main.get_command(app)), []
    for parameter in parameters:
        usage = parameter.get_help_record(context)[0].removesuffix(" <str>").replace("|", r"\|")
        rows.append(f"| `{usage}` | {parameter.help} |\n")
    return "\n| Option | Meaning |\n|---|---|\n" + "".join(rows)


def reference():
    text, shared = "", []
    for name, command in commands(typer.main.get_command(app)):
        own = command.params
        text += f"\n### {name}\n\n{command.help}"
        if {parameter.name for parameter in own} >= SHARED:
            shared = [parameter for parameter in own if parameter.name in SHARED]
            own = [parameter for parameter in own if parameter.name not in SHARED]
            text += " It also takes the [agent options](#agent-options)."
        text += "\n" + table(own) if own else "\n"
    return text + "\n### Agent options\n" + table(shared)


def test_the_manual_matches_the_help():
    written = PAGE.read_text("utf-8").partition(MARK)[2]
    assert written == reference(), "Run: python tests/cli/test_reference.py"


def test_every_command_has_help(ponder):
    for name, command in commands(typer.main.get_command(app)):
        assert command.help.split()[0] in ponder(*name.split()[1:], "-h").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ponder", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"aiohttp", "duckdb", "sqlalchemy", "xllamacpp", "psycopg", "mcp"}


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + reference(), "utf-8")
