"""The commands that inspect and maintain stored runs: `runs` and `show`."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from ponder import stores
from ponder.cli import setups, terminal
from ponder.cli.artifacts import Out, out_folder, save_artifacts
from ponder.cli.assembly import choose_store
from ponder.cli.driver import describe_pause, user_name
from ponder.cli.options import EXIT, AgentName, AsJson, By, OfUser, RunId, StoreUrl, option
from ponder.cli.terminal import labelled
from ponder.console import summary
from ponder.core.blocking import blocking
from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import Busy, PonderError, UsageError
from ponder.core.events import AgentStarted, Event, MessageReceived, ModelCall, PauseAnswered, Step
from ponder.core.messages import Json
from ponder.core.model import Request
from ponder.core.outcome import Outcome
from ponder.core.store import RunInfo, RunStatus, Store, conversations, list_runs
from ponder.journal.codec import write_answer, write_message
from ponder.journal.log import Journal
from ponder.journal.records import Received
from ponder.runner import stored
from ponder.runner.leases import check_user

app = typer.Typer()

InThread = Annotated[str | None, option("Only the runs of this thread.", "NAME")]

PAGE = 20
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

_LABELS = {
    "tool_call": "call",
    "tool_result": "result",
    "reflection": "review",
    "response": "reply",
}


@app.callback(invoke_without_command=True)
def runs(
    context: typer.Context,
    status: Annotated[RunStatus | None, option("Only the runs with this status.")] = None,
    thread: InThread = None,
    user: OfUser = None,
    limit: Annotated[int | None, option(f"How many: {PAGE} by default, 0 for all.", "N")] = None,
    as_json: AsJson = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """List stored runs, the newest first, or look after them."""
    if command := context.invoked_subcommand:
        if as_json or any(
            value is not None for value in (status, thread, user, limit, agent, store)
        ):
            raise UsageError(f"Options go after the word {command}.")
        return
    if (limit := PAGE if limit is None else limit) < 0:
        raise UsageError("--limit can't be negative.")
    check_user(user)
    chosen, most = choose_store(store, agent), min(limit + 1, 2**31) if limit else None
    found = blocking(list_runs)(chosen, user, thread=thread, status=status, limit=most)
    _list(chosen, found, limit, as_json=as_json)


@app.command()
def cancel(
    run: RunId, by: By = None, user: OfUser = None, agent: AgentName = None, store: StoreUrl = None
) -> None:
    """Stop a run, in whichever process it is, and decline its pauses."""
    found = setups.store_of(run, store, agent, user)
    outcome = blocking(stored.cancel)(found, run, by or user_name())
    if outcome.stop_reason == "unfinished":
        raise Busy(f"Run {run} was asked to stop, and has not yet.")
    cancelled = outcome.stop_reason == "cancelled"
    terminal.note(
        f"Run {run} " + ("is cancelled." if cancelled else f"had ended: {outcome.status}.")
    )


@app.command()
def delete(
    run: RunId, user: OfUser = None, agent: AgentName = None, store: StoreUrl = None
) -> None:
    """Delete a run, even a paused one, and its forks."""
    for deleted in blocking(stores.delete)(setups.store_of(run, store, agent, user), run):
        setups.forget(deleted)
        terminal.note(f"Run {deleted} is deleted.")


@app.command()
def prune(
    older_than: Annotated[str, option("Such as 30d. The units are s, m, h, d and w.", "AGE")],
    thread: InThread = None,
    user: OfUser = None,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Delete old runs, except paused ones and each thread's latest."""
    if not (age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", older_than)):
        raise UsageError(f"--older-than takes an age such as 12h or 30d, not {older_than!r}.")
    span = timedelta(**{_UNITS[age[2]]: float(age[1])})
    deleted = blocking(stores.prune)(choose_store(store, agent), span, thread=thread, user=user)
    for run in deleted:
        setups.forget(run)
    terminal.note(f"Runs deleted: {len(deleted)}.")


@app.command()
def threads(
    user: OfUser = None,
    limit: Annotated[int, option(f"How many: {PAGE} by default, 0 for all.", "N")] = PAGE,
    as_json: AsJson = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """List conversations, the newest first, each as its latest run."""
    if limit < 0:
        raise UsageError("--limit can't be negative.")
    check_user(user)
    chosen = conversations(choose_store(store, agent))
    found = blocking(chosen.threads)(user=user, limit=min(limit + 1, 2**31) if limit else None)
    _list(chosen, found, limit, as_json=as_json)


@app.command()
def forget(
    user: Annotated[str, typer.Argument(metavar="USER", help="A user's name.")],
    yes: Annotated[bool, option("Do not ask first. A script needs this.", None, "--yes")] = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Erase a user for good: their runs, attachments and memories."""
    check_user(user)
    chosen = choose_store(store, agent)
    found = blocking(list_runs)(chosen, user)
    if not (yes or terminal.attended()):
        raise UsageError("This can't be undone. To go ahead, give --yes.")
    if not yes and not _confirmed(f"Erase {user!r}, who has {len(found)} runs? [y/N]"):
        raise typer.Exit(EXIT["stopped"])
    blocking(stored.forget)(chosen, user)
    for run in found:
        setups.forget(run.run_id)
    terminal.note(f"The user {user!r} is erased. Runs deleted: {len(found)}.")


def _confirmed(question: str) -> bool:
    with suppress(EOFError):
        return terminal.read(question).strip().lower() in ("y", "yes")
    return False


@app.command()
def export(
    run: RunId, user: OfUser = None, agent: AgentName = None, store: StoreUrl = None
) -> None:
    """Write a run to standard output, as JSON Lines."""
    text = blocking(stores.export)(setups.store_of(run, store, agent, user), run)
    # Escaped, it is the same JSON, and safe for any terminal or locale.
    print(re.sub(r"[^\n -~]+", lambda found: json.dumps(found[0])[1:-1], text), end="")


@app.command("import")
def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export; - reads standard input.")],
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Add an exported run to the store, and print its id."""
    try:
        text = (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode()
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Can't read {file}: {error}") from error
    terminal.say(blocking(stores.import_run)(choose_store(store, agent), text).run_id)


def _list(store: Store, found: list[RunInfo], limit: int, *, as_json: bool) -> None:
    shown = found[: limit or None]
    if as_json:
        terminal.say_json([asdict(run) for run in shown])
    elif shown:
        _print_table(blocking(_rows)(store, shown))
    if shown != found or not found:
        terminal.note("There are more: raise --limit." if found else "No runs.", "dim")


async def _rows(store: Store, found: list[RunInfo]) -> list[list[str]]:
    users = any(run.user for run in found)
    rows = [["RUN", "STATUS", "STARTED", "AGENT", *["USER"] * users, "THREAD", "TASK"]]
    for run in found:
        agents, said = [run.agent], [run.task]
        with suppress(PonderError):  # a run that is damaged, or from a newer release, is listed too
            journal = await Journal.load(store, run.run_id)
            agents += {journal.speaker} - {run.agent}
            said += (r.message.get("content", "")[:200] for r in journal.of_kind(Received) if r.id)
        started = f"{datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}"
        whose = [*[run.user or "-"] * users, run.thread or "-"]
        cells = [run.run_id, run.status, started, " > ".join(agents), *whose, " + ".join(said)]
        rows.append([terminal.one_line(cell) for cell in cells])
    return rows


def _print_table(rows: list[list[str]]) -> None:
    """Only the last column, the task, is shortened, since users copy the ids and names."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
    for *cells, task in rows:
        last = Text(task)
        if sys.stdout.isatty():
            last.truncate(max(room, 12), overflow="ellipsis")
        terminal.say("  ".join([*map(set_cell_size, cells, widths), last.plain]))


def show(
    run: RunId,
    request: Annotated[int | None, option("Show what model call N was sent.", "N")] = None,
    out: Out = None,
    user: OfUser = None,
    as_json: AsJson = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Show a stored run, step by step."""
    folder = out_folder(out)
    outcome = blocking(stored.inspect)(setups.store_of(run, store, agent, user), run)
    sent = None if request is None else _request_data(_request(outcome, request))
    if as_json:
        terminal.say_json(sent or outcome.to_dict())
    else:
        for line in _request_lines(sent) if sent else _run_lines(outcome):
            terminal.say(line)
    save_artifacts(outcome, folder)


def _run_lines(outcome: Outcome[Any]) -> Iterator[Text]:
    facts = [outcome.run_id, outcome.agent, outcome.engine, outcome.thread]
    yield labelled("run", " · ".join(filter(None, facts)))
    if outcome.user is not None:
        yield labelled("user", outcome.user)
    calls = 0
    for position, event in enumerate(outcome.trace):
        calls += isinstance(event, ModelCall)
        if line := _line(event, calls, first=position == 0):
            label, text, style = line
            inside = event.parent or (isinstance(event, AgentStarted) and event.key)
            yield labelled(label, f"{event.agent}: {text}" if inside else text, style)
    yield from map(describe_pause, outcome.pauses)
    yield summary(outcome)


def _line(event: Event, calls: int, *, first: bool) -> tuple[str, str, str] | None:
    match event:
        case AgentStarted(speaks=True):
            return "agent", "has the conversation", "magenta"
        case AgentStarted() if first or event.key:
            attached = f"\nAttached: {', '.join(event.attachments)}" if event.attachments else ""
            return "task", event.task + attached, "magenta"
        case MessageReceived():
            return "message", event.text, "magenta"
        case AgentStarted():
            return "resumed", "", "dim"
        case ModelCall():
            facts = [f"call {calls}", event.model, f"{event.seconds:.1f} s", event.problem]
            return "model", " · ".join(filter(None, facts)), "dim"
        case PauseAnswered():
            details = write_answer(event.answer)
            verb, by = details.pop("answer"), details.pop("by")
            said = "".join(f": {as_text(plain(v))}" for v in details.values() if v is not None)
            return (
                "pause",
                f"{event.pause.prompt}\n{verb} by {by or 'someone'}{said}",
                "yellow",
            )
        case Step(error=str(error)):
            return "error", error, "red"
        case Step():
            label = "answer" if event.final else _LABELS.get(event.type, event.type)
            return label, event.content, "cyan"
    return None


def _request(outcome: Outcome[Any], number: int) -> Request:
    calls = outcome.model_calls
    if not 1 <= number <= len(calls):
        raise UsageError(f"There is no model call {number}. The run made {len(calls)}.")
    return calls[number - 1].request


def _request_data(request: Request) -> Json:
    data = {field.name: getattr(request, field.name) for field in fields(request)}
    data["messages"] = [
        plain(write_message(message))
        | ({"calls": plain(encode(message.calls))} if message.calls else {})
        | ({"files": [file.name for file in message.files]} if message.files else {})
        for message in request.messages
    ]
    data["tools"] = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    return data


def _request_lines(data: Json) -> Iterator[Text]:
    for message in data["messages"]:
        rest = {name: value for name, value in message.items() if name not in ("role", "content")}
        parts = [message.get("content"), json.dumps(rest, ensure_ascii=False) if rest else None]
        yield labelled(message["role"], "\n".join(filter(None, parts)), "cyan")
    for tool in data["tools"]:
        yield labelled("offered", json.dumps(tool, ensure_ascii=False))
    rest = {name: value for name, value in data.items() if name not in ("messages", "tools")}
    yield labelled("settings", json.dumps(rest, ensure_ascii=False))
