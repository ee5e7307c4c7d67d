"""Build an agent from options: import the user's code, and choose a model, tools and a store."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

from ponder.agent import Agent
from ponder.cli import terminal
from ponder.cli.options import CSV_OPTIONS, OF_THE_MODEL, Setup, check_needs, flag, in_flags
from ponder.core.blocking import blocking
from ponder.core.controls import Limits
from ponder.core.errors import ToolError, UnknownRun, UsageError, describe
from ponder.core.extras import needs
from ponder.core.model import Model
from ponder.core.store import RunInfo, Store
from ponder.journal.codec import stable_id
from ponder.models import Fallback, Local, OpenAIChat, resolve
from ponder.models.presets import PROVIDERS
from ponder.models.settings import Settings
from ponder.packs import RAG, Planning, TextIndex
from ponder.runtime import ModelSource
from ponder.stores import open_store
from ponder.tools import Toolkit, ToolRegistry


def assemble(setup: Setup) -> Agent[Any]:
    """Return the user's agent, or a default one, with the options applied.

    Bad options are refused here, before any model is downloaded or called.
    """
    agent = load_agent(setup.agent) if setup.agent else Agent()
    agent = agent.replace(
        engine=setup.engine or agent.engine,
        model=_model(setup, agent),
        limits=_limits(setup, agent.spec.limits),
        store=choose_store(setup.store, agent),
    )
    if not setup.agent and type(agent.store) is not type(Agent().store):
        agent = _with_prompt_cache(agent)
    if setup.max_steps is not None:
        agent = _with_max_steps(agent, setup.max_steps)
    added = [*_files(setup), *_sql(setup), *_mcp(setup)]
    agent = agent.replace(tools=[*ToolRegistry(agent.tools).members, *added])
    return agent.use(*_docs(setup))


def default_model() -> str:
    return os.environ.get("PONDER_MODEL") or "local"


def names_provider(model: str) -> bool:
    """Return whether a model's name starts with a provider, unlike a server's own "qwen3:8b"."""
    provider, _, name = model.partition(":")
    if preset := PROVIDERS.get(provider):
        return bool(name) and not re.match(preset.tags, name)
    return provider == "local"


def choose_model(setup: Setup) -> Model:
    """Return the model that the options name."""
    source = _model(setup, Agent())
    return resolve(source) if isinstance(source, str) else source


def _model(setup: Setup, agent: Agent[Any]) -> ModelSource:
    from_pack = agent.spec.models and Fallback(*agent.spec.models)
    source = setup.model or agent.model or from_pack or default_model()
    changes = {k: v for k, v in setup.given().items() if k in OF_THE_MODEL}
    if not changes:
        return source
    model = _named(source, setup.base_url) if isinstance(source, str) else source
    if isinstance(model, Local) and setup.base_url:
        raise UsageError("--base-url needs --model, with the name that the server has for it.")
    if setup.quantization and not isinstance(model, Local):
        raise UsageError("--quantization is for a local model.")
    if not isinstance(model, Local | Settings):
        raise UsageError(f"{flag(min(changes))} does not apply to this agent's model. Add --model.")
    return replace(model, **changes)


def _named(name: str, base_url: str | None) -> Model:
    if base_url and not names_provider(name):
        return OpenAIChat(name, base_url=base_url, api_key=os.environ.get("PONDER_API_KEY"))
    return resolve(name)


def _limits(setup: Setup, limits: Limits) -> Limits:
    given = {name: value for name, value in setup.given().items() if name.startswith("max_")}
    for name, value in given.items():
        if not value > 0:
            raise UsageError(f"{flag(name)} must be above 0.")
    given.pop("max_steps", None)
    return replace(limits, **{name.removeprefix("max_"): value for name, value in given.items()})


def _with_prompt_cache(agent: Agent[Any]) -> Agent[Any]:
    """The default agent's system prompt holds nothing that `forget` would have to erase."""
    model = resolve(agent.model) if isinstance(agent.model, str) else agent.model
    if isinstance(model, Local):
        return agent.replace(model=replace(model, prompt_cache=True))
    return agent


def _with_max_steps(agent: Agent[Any], steps: int) -> Agent[Any]:
    try:
        return agent.configure(Planning(max_steps=steps))
    except UsageError as error:
        raise UsageError(
            f"The engine {agent.spec.engine_name} has no max_steps. Use --max-turns."
        ) from error


def _files(setup: Setup) -> list[Toolkit]:
    options = {name: value for name, value in setup.given().items() if name in CSV_OPTIONS}
    if not (setup.csv or setup.data):
        if setup.artifacts is not None and setup.db is None:
            raise UsageError("--artifacts needs --data, --csv or --db.")
        if options:
            raise UsageError(
                f"{flag(min(options))} is about files, and there is no --csv or --data."
            )
        return []
    if setup.separator == r"\t":
        options["separator"] = "\t"
    if "*" in (setup.as_text or ()):
        options["as_text"] = True
    with needs("data"):
        from ponder.toolkits import CSVToolkit, DataToolkit
    kind = DataToolkit if setup.data else CSVToolkit  # one toolkit, so that all can be joined
    toolkit = kind(setup.data or [], setup.csv or [], artifacts=setup.artifacts, **options)
    for table in toolkit.tables:
        for caution in table.cautions(table.columns):
            terminal.note(terminal.labelled("caution", in_flags(caution), "yellow"))
    return [toolkit]


def _sql(setup: Setup) -> list[Toolkit]:
    if setup.db is None:
        return []
    with needs("data"):
        from ponder.toolkits.sql import SQLToolkit
    toolkit = SQLToolkit(setup.db, artifacts=bool(setup.artifacts))
    try:
        blocking(toolkit.prepare)()
    except ToolError as error:
        raise UsageError(f"Can't read --db. {terminal.one_line(str(error))}") from error
    return [toolkit]


def _docs(setup: Setup) -> list[RAG]:
    check_needs("docs", setup.docs, embeddings=setup.embeddings)
    if not setup.docs:
        return []
    if not all(setup.docs):  # an unset shell variable would mean all of the current folder
        raise UsageError("--docs needs a file or a folder.")
    paths = [*map(Path, setup.docs)]
    places = [os.path.realpath(os.path.expanduser(path)) for path in paths]  # noqa: PTH111
    file = data_folder() / "indexes" / f"{stable_id(places, setup.embeddings, size=12)}.db"
    index = TextIndex(paths, embeddings=setup.embeddings, path=file)
    if index.skipped and index.is_empty:
        raise UsageError(f"--docs has nothing to search. {next(iter(index.skipped.values()))}")
    return [RAG(index, name="docs")]  # not "rag", which would replace the agent's own


def _mcp(setup: Setup) -> Sequence[Toolkit]:
    if setup.mcp_config is None:
        return []
    from ponder.interop import mcp_toolkits

    with needs("mcp"):
        from mcp.client.oauth import BrowserAuth, FileOAuthStore
    tokens = FileOAuthStore(data_folder() / "mcp", encryption_key=None)  # only its owner reads it
    return mcp_toolkits(setup.mcp_config, auth=BrowserAuth("Ponder", store=tokens))


@cache
def load_agent(name: str) -> Agent[Any]:
    """Import the agent at "module:name" or "file.py:name", calling it if it is a function."""
    agent = load(name, "agent")
    if not isinstance(agent, Agent):
        raise UsageError(f"--agent {name} is a {type(agent).__name__}, not an Agent.")
    return agent


def load_deps(name: str | None) -> Any:
    return load(name, "deps") if name else None


def load(name: str, usual: str, *, call: bool = True) -> Any:
    """Import "module:name" or "file.py:name", and call it if it is a function or a class.

    `usual` is the name to use when only a module is given.
    """
    source, attribute = split(name, usual)
    try:
        with terminal.prints_aside():
            found: Any = reduce(getattr, attribute.split("."), _import(source))
            makes = call and (inspect.isroutine(found) or inspect.isclass(found))
            made = found() if makes else found
            return _wait(made) if inspect.isawaitable(made) else made
    except Exception as error:
        why = terminal.one_line(describe(error))
        raise UsageError(f"Can't load {name}. {why}{_place(error)}") from error


def split(name: str, usual: str) -> tuple[str, str]:
    """Split "source:name" into its parts. The name defaults to `usual`."""
    source, _, attribute = name.rpartition(":")
    named = source and attribute.replace(".", "").isidentifier()  # not C:\agent.py
    return (source, attribute) if named else (name, usual)


def _import(source: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file at {path}.")
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
    module = importlib.import_module(path.stem)
    if getattr(module, "__file__", None) != str(path):
        raise UsageError(f"Another module is called {path.stem!r}. Rename the file.")
    return module


@blocking
async def _wait(awaitable: Any) -> Any:
    """Await on the loop that runs the agent, since connections belong to one loop."""
    return await awaitable


def _place(error: Exception) -> str:
    """Name the last line of the user's own code in the error's traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""


def data_folder() -> Path:
    """Return the folder for the default store and saved options. A new one is private."""
    folder = _data_path()
    with suppress(OSError):  # whatever then writes there reports the error
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _data_path() -> Path:
    if folder := os.environ.get("XDG_DATA_HOME"):
        return Path(folder, "ponder").absolute()
    if sys.platform in ("win32", "darwin"):
        return Path(typer.get_app_dir("ponder", roaming=False))
    return Path.home() / ".local/share/ponder"


def default_store() -> str:
    return os.environ.get("PONDER_STORE") or str(data_folder() / "runs.db")


def choose_store(given: str | None, agent: Agent[Any] | str | None = None) -> Store:
    """Open `--store`, else the agent's own store, else the default one.

    An agent that is given by name is imported only if its store is needed.
    """
    if given is None and agent is not None:
        own = (load_agent(agent) if isinstance(agent, str) else agent).store
        if isinstance(own, Store) and type(own) is not type(Agent().store):
            return own
    return open_store(default_store() if given is None else given)


def look_up(store: Store, run_id: str) -> RunInfo | None:
    return blocking(store.info)(run_id)


def require(store: Store, run_id: str, user: str | None = None) -> RunInfo:
    """Return a run's listing, or raise `UnknownRun` with advice on finding it."""
    if (info := look_up(store, run_id)) and user in (None, info.user):
        return info
    whose = "" if user is None else f" of the user {user!r}"
    raise UnknownRun(
        f"The store has no run {run_id!r}{whose}. `ponder runs` lists those that it has, "
        "and --store or --agent picks another store."
    )
