"""`mcp_toolkits`: the servers of an `mcpServers` file, as other MCP clients keep it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from ponder.core.errors import UsageError
from ponder.core.extras import needs
from ponder.interop.mcp.client import MCPToolkit
from ponder.tools import Tool

with needs("mcp"):
    import mcp_types as types

MAX_BYTES = 32 * 2**20  # some clients keep much else in the same file

# Editors allow comments and trailing commas. A string is matched first, and kept.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")

_TRANSPORTS = {"stdio": None, "sse": "sse", "http": "http", "streamablehttp": "http"}


def _spelt(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Entry(BaseModel):
    """One server. Clients spell some fields in their own ways, and have others of their own."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str | bool | None] = {}
    cwd: str | None = None
    url: str | None = _spelt("url", "serverUrl", "httpUrl")
    headers: dict[str, str] = {}
    type: str = _spelt("type", "transport", default="")
    disabled: bool = False
    enabled: bool = True
    include: list[str] | None = _spelt("includeTools")
    # A file that several clients share has both spellings of these, and each counts.
    exclude: list[str] = _spelt("excludeTools", default=[])
    disabled_tools: list[str] = _spelt("disabledTools", default=[])
    allowed: list[str] = _spelt("alwaysAllow", default=[])
    approved: list[str] = _spelt("autoApprove", default=[])
    trust: bool = False
    env_file: str | None = _spelt("envFile")


class _Configured(MCPToolkit):
    """The clients that such a file comes from ask before a call, so its servers count on that."""

    entry: _Entry

    def _offers(self, listed: types.Tool) -> bool:
        include, name = self.entry.include, listed.name
        return (include is None or name in include) and not self._excludes(name)

    def _excludes(self, name: str) -> bool:
        return name in self.entry.exclude or name in self.entry.disabled_tools

    def _resource_tools(self) -> list[Tool]:
        tools = super()._resource_tools()
        return [each for each in tools if not self._excludes(each.name.removeprefix(self.prefix))]

    def _approval(self, listed: types.Tool) -> bool | Callable[..., bool]:
        reads = listed.annotations and listed.annotations.read_only_hint
        allowed = {*self.entry.allowed, *self.entry.approved}
        return not (reads or self.entry.trust or {listed.name, "*"} & allowed)


def mcp_toolkits(path: str | os.PathLike[str], *, auth: Any = None) -> list[MCPToolkit]:
    """A toolkit for each server in an `mcpServers` file. Its commands will be run, so trust it.

    Each tool's name begins with its server's. A call needs a person's approval, unless the server
    marks the tool as read-only or the file lists it under `alwaysAllow`.

    Args:
        path: The JSON file, as Claude, Cursor, VS Code and others write it.
        auth: OAuth for the servers that have a URL and no Authorization header.
    """
    file, toolkits = Path(path).expanduser().absolute(), []
    for name, given in _servers(file).items():
        try:
            entry = _Entry.model_validate(given)
            if entry.enabled and not entry.disabled:
                toolkits.append(_toolkit(name, entry, _project_of(file), auth))
        except ValidationError as error:
            found = error.errors()[0]
            why = f"{'.'.join(map(str, found['loc'][:2])) or 'Its entry'}: {found['msg']}."
            raise UsageError(f"{file}, server {name!r}: {why}") from None
        except UsageError as error:
            raise UsageError(f"{file}, server {name!r}: {error}") from None
    return toolkits


def _servers(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            raw = opened.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ValueError(f"It is larger than {MAX_BYTES:,} bytes.")
        text = raw.decode(json.detect_encoding(raw))
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        data = json.loads(_COMMA.sub(lambda found: found[1] or " ", text))
    except OSError as error:
        raise UsageError(f"Can't read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} can't be read as JSON: {error}") from None
    servers = data.get("mcpServers", data.get("servers")) if isinstance(data, dict) else None
    if not (isinstance(servers, dict) and servers):
        raise UsageError(f'{file} lists no servers. It needs {{"mcpServers": {{NAME: {{...}}}}}}.')
    return servers


def _project_of(file: Path) -> Path:
    """Where a file's relative paths start. Editors keep it in a hidden folder of the project."""
    return file.parent.parent if file.parent.name.startswith(".") else file.parent


def _toolkit(name: str, entry: _Entry, project: Path, auth: Any) -> MCPToolkit:
    def expand(text: str) -> str:
        return _VARIABLE.sub(lambda found: _value(found[1], found[2], project), text)

    kind = re.sub(r"[-_]", "", entry.type.lower())
    if kind and kind not in _TRANSPORTS:
        raise UsageError(f'Its type is "stdio", "http" or "sse", not {entry.type!r}.')
    if entry.env_file:
        raise UsageError('envFile is not read. Put the variables under "env", as "${NAME}".')
    options: dict[str, Any] = {"name": name, "resources": entry.include is None}
    options["prefix"] = re.sub(r"[\W_]+", "_", name) + "_"
    if entry.url and not entry.command:
        headers = {header: expand(value) for header, value in entry.headers.items()}
        auth = None if "authorization" in map(str.lower, headers) else auth
        url, transport = expand(entry.url), _TRANSPORTS.get(kind)
        if not url.lower().startswith(("http://", "https://")):
            raise UsageError("Its url must begin with http:// or https://.")
        options |= {"headers": headers, "auth": auth, "transport": transport}
        toolkit = _Configured(url, **options)
    elif entry.command and not entry.url:
        given = ((key, value) for key, value in entry.env.items() if value is not None)
        env = {key: expand(v) if isinstance(v, str) else json.dumps(v) for key, v in given}
        command = [os.path.expanduser(expand(entry.command)), *map(expand, entry.args)]  # noqa: PTH111
        folder = project / Path(expand(entry.cwd or "")).expanduser()
        toolkit = _Configured(command, env=env, cwd=folder, **options)
    else:
        raise UsageError('It needs either a "command" or a "url".')
    toolkit.entry = entry
    return toolkit


def _value(name: str, default: str | None, project: Path) -> str:
    known = {"workspaceFolder": str(project), "userHome": str(Path.home())}
    if name.startswith("input:"):
        raise UsageError(f"${{{name}}} is an editor's prompt. Use an environment variable.")
    value = known.get(name, os.environ.get(name))
    if value is None and default is None:
        raise UsageError(f"The environment variable {name} is not set.")
    return value or default or ""
