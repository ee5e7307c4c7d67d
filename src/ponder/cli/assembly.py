"""From options to an agent. Whatever can be checked without a model is checked here."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from ponder.agent import Agent
from ponder.cli import terminal
from ponder.cli.errors import in_flags
from ponder.cli.loading import load_agent
from ponder.cli.options import CSV_OPTIONS, Setup, flag
from ponder.cli.storage import choose_store
from ponder.core.blocking import blocking
from ponder.core.controls import Limits
from ponder.core.errors import ToolError, UsageError
from ponder.core.extras import needs
from ponder.core.model import Model
from ponder.models import Fallback, Local, OpenAIChat, resolve
from ponder.models.providers import PROVIDERS
from ponder.models.settings import Settings
from ponder.packs import Planning
from ponder.runtime import ModelSource
from ponder.tools import Toolkit, ToolRegistry


def assemble(setup: Setup) -> Agent[Any]:
    """The user's agent, or a plain one, changed as the options say."""
    agent = load_agent(setup.agent) if setup.agent else Agent()
    agent = agent.replace(
        engine=setup.engine or agent.engine,
        model=_model(setup, agent),
        limits=_limits(setup, agent.spec.limits),
        store=choose_store(setup.store, agent),
    )
    if setup.max_steps is not None:
        agent = _with_max_steps(agent, setup.max_steps)
    return agent.replace(tools=[*ToolRegistry(agent.tools).members, *_csv(setup), *_sql(setup)])


def default_model() -> str:
    return os.environ.get("PONDER_MODEL") or "local"


def names_provider(model: str) -> bool:
    """Otherwise it is a server's own name for a model, such as "qwen3:8b"."""
    return model.partition(":")[0] in ("local", *PROVIDERS)


def _model(setup: Setup, agent: Agent[Any]) -> ModelSource:
    from_pack = agent.spec.models and Fallback(*agent.spec.models)
    source = setup.model or agent.model or from_pack or default_model()
    changes = {k: v for k, v in setup.given().items() if k in ("base_url", "tool_calls")}
    if not changes:
        return source
    model = _named(source, setup.base_url) if isinstance(source, str) else source
    if isinstance(model, Local) and setup.base_url:
        raise UsageError("--base-url needs --model, with the name that the server has for it.")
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


def _with_max_steps(agent: Agent[Any], steps: int) -> Agent[Any]:
    try:
        return agent.configure(Planning(max_steps=steps))
    except UsageError as error:
        raise UsageError(
            f"The engine {agent.spec.engine_name} has no max_steps. Use --max-turns."
        ) from error


def _csv(setup: Setup) -> list[Toolkit]:
    options = {name: value for name, value in setup.given().items() if name in CSV_OPTIONS}
    if not setup.csv:
        if options:
            raise UsageError(f"{flag(min(options))} is about CSV files, and there is no --csv.")
        return []
    if setup.separator == r"\t":
        options["separator"] = "\t"
    if "*" in (setup.as_text or ()):
        options["as_text"] = True
    with needs("data"):
        from ponder.toolkits.csv import CSVToolkit
    toolkit = CSVToolkit(setup.csv, **options)
    for table in toolkit.tables:
        for caution in table.cautions(table.columns):
            terminal.note(terminal.labelled("caution", in_flags(caution), "yellow"))
    return [toolkit]


def _sql(setup: Setup) -> list[Toolkit]:
    if setup.db is None:
        return []
    with needs("data"):
        from ponder.toolkits.sql import SQLToolkit
    toolkit = SQLToolkit(setup.db)
    try:
        blocking(toolkit.prepare)()
    except ToolError as error:
        raise UsageError(f"Can't read --db. {terminal.one_line(str(error))}") from error
    return [toolkit]
