"""The commands that give one agent a task: `ask`, `chat`, `resume` and `explain`."""

from __future__ import annotations

import secrets
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ponder.cli import serving, setups, terminal
from ponder.cli.artifacts import Out, out_folder
from ponder.cli.assembly import assemble
from ponder.cli.driver import Driver, parse_value, response, user_name
from ponder.cli.options import (
    EXIT,
    AsJson,
    By,
    OfUser,
    RunId,
    Setup,
    Thread,
    User,
    check_needs,
    in_flags,
    option,
    with_setup,
)
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.outcome import Outcome
from ponder.core.pauses import ANSWERS, Answer, Approve, Pause, Reject, Retry

Task = Annotated[str, typer.Argument(metavar="TASK", help="What to do; - reads standard input.")]

Repeated = list[str] | None
Attach = Annotated[Repeated, option("An image, a PDF or a text file. Repeatable.", "FILE")]


@with_setup
def ask(
    task: Task,
    setup: Setup,
    attach: Attach = None,
    out: Out = None,
    thread: Thread = None,
    user: User = None,
    dry_run: Annotated[bool, option("Run reads, and only list writes.", None, "--dry-run")] = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent a task, and watch it work."""
    task = _piped() if task == "-" else task
    files, driver = [*map(_file, attach or ())], Driver(setup, user, out_folder(out))
    outcome = driver.start(task, thread, files, dry_run=dry_run)
    driver.report(outcome, as_json=as_json)
    raise typer.Exit(EXIT[outcome.status])


def _file(name: str) -> Path:
    with suppress(OSError, RuntimeError):
        if (path := Path(name).expanduser()).is_file():
            return path
    raise UsageError(f"There is no file {name!r} to attach.")


def _piped() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise UsageError(f"Standard input is not UTF-8 text: {error}") from error


@with_setup
def chat(
    setup: Setup,
    attach: Attach = None,
    out: Out = None,
    thread: Thread = None,
    user: User = None,
    by: By = None,
    web: Annotated[bool, option("Talk in a browser.", None, "--web")] = False,
    port: Annotated[int | None, option("The port for --web; a free one if unset.", "N")] = None,
) -> None:
    """Talk with an agent, answering its pauses as they come."""
    check_needs("web", web or None, port=port)
    if web:
        if attach or any(each is not None for each in (out, thread, user, by)):
            raise UsageError("With --web, leave out --attach, --out, --thread, --user and --by.")
        return serving.chat_on_the_web(setup, port or 0)
    files = [*map(_file, attach or ())]
    driver, by = Driver(setup, user, out_folder(out)), by or user_name()
    thread = f"chat-{secrets.token_hex(3)}" if thread is None else thread
    back = shlex.join(["--thread", thread, *(["--user", user] if user else [])])
    terminal.note(f"To come back: {back}. To leave: Ctrl-D. To add a file: /attach FILE.", "dim")
    if terminal.attended() and (waiting := blocking(driver.agent.pending)(thread, user=user)):
        _conclude(driver, driver.consult(waiting[0].run_id, by))
    for message in _messages():
        sent: list[Path] = []
        try:
            if message.split()[0] == "/attach":
                files.append(_typed_file(message.removeprefix("/attach").strip()))
                continue
            sent, files = files, []
            outcome = driver.start(message, thread, sent)
        except UsageError as error:  # a person can try another file, and a script must stop
            if not (terminal.attended() and (sent or message.startswith("/attach"))):
                raise
            terminal.note(f"Error: {in_flags(str(error))} Nothing was sent.", "red")
            continue
        except KeyboardInterrupt:
            if terminal.attended():
                continue
            raise
        if outcome.status == "paused" and terminal.attended():
            outcome = driver.consult(outcome.run_id, by)
        _conclude(driver, outcome)


def _typed_file(name: str) -> Path:
    """The file after `/attach`. A terminal quotes the name of one that is dropped on it."""
    with suppress(ValueError, OSError):
        if not Path(name).is_file() and len(words := shlex.split(name)) == 1:
            name = words[0]
    return _file(name)


def _messages() -> Iterator[str]:
    lines = iter(lambda: terminal.read(">"), None) if terminal.attended() else sys.stdin
    with suppress(EOFError):
        for line in map(str.strip, lines):
            if line == "/exit":
                return
            if line:
                yield line


def _conclude(driver: Driver, outcome: Outcome[Any]) -> None:
    """Report a turn, and exit if the thread is paused or a script's turn was not `ok`."""
    driver.report(outcome)
    if outcome.status == "paused" or (outcome.status != "ok" and not terminal.attended()):
        raise typer.Exit(EXIT[outcome.status])


@with_setup
def resume(
    run: RunId,
    setup: Setup,
    approve: Annotated[Repeated, option("Approve a pause, or all.", "PAUSE")] = None,
    edit: Annotated[Repeated, option("Approve with these arguments changed.", "PAUSE=JSON")] = None,
    reject: Annotated[Repeated, option("Decline a pause, or all.", "PAUSE")] = None,
    reason: Annotated[str | None, option("Why, for --reject. The model is told.", "TEXT")] = None,
    respond: Annotated[
        Repeated, option("Answer a question, or stand in for a result.", "PAUSE=TEXT")
    ] = None,
    retry: Annotated[Repeated, option("Run again a call that may have run.", "PAUSE")] = None,
    by: By = None,
    user: OfUser = None,
    out: Out = None,
    no_input: Annotated[
        bool, option("Ask nothing, even at a terminal.", None, "--no-input")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Go on with a run after a pause, a crash, an outage or a limit."""
    if reason is not None and not reject:
        raise UsageError("--reason goes with --reject.")
    folder = out_folder(out)
    driver, by = Driver(setups.setup_of(run, setup, user), out=folder), by or user_name()
    pauses = {pause.id: pause for pause in driver.pauses(run)}
    given: list[tuple[str, Answer]] = [
        *((name, Approve(by=by)) for name in approve or ()),
        *((name, Approve(_arguments(text), by=by)) for name, text in _pairs("--edit", edit)),
        *((name, Reject(reason, by=by)) for name in reject or ()),
        *((name, response(pauses.get(name), t, by)) for name, t in _pairs("--respond", respond)),
        *((name, Retry(by=by)) for name in retry or ()),
    ]
    if given or no_input or not terminal.attended():
        outcome = driver.resume(run, _answers(given, pauses))
    else:
        outcome = driver.consult(run, by)
    driver.report(outcome, as_json=as_json)
    raise typer.Exit(EXIT[outcome.status])


def _answers(given: list[tuple[str, Answer]], pauses: dict[str, Pause]) -> dict[str, Answer]:
    """Expand `all` to each open pause that accepts the answer and has no other, except waits."""
    answers = dict(given)
    if len(answers) < len(given):
        raise UsageError("A pause takes one answer, and one is named twice.")
    if rest := answers.pop("all", None):
        fitting = [p.id for p in pauses.values() if isinstance(rest, ANSWERS[p.kind])]
        fitting = [name for name in fitting if pauses[name].kind != "wait"]
        if not fitting:
            raise UsageError(f"The run has no open pause to {type(rest).__name__.lower()}.")
        answers = dict.fromkeys(fitting, rest) | answers
    return answers


def _pairs(flag: str, values: Repeated) -> Iterator[tuple[str, str]]:
    for value in values or ():
        name, equals, text = value.partition("=")
        if not equals or name == "all":
            raise UsageError(f"{flag} takes one pause's id, then =, then the value.")
        yield name, text


def _arguments(text: str) -> dict[str, Any]:
    if isinstance(arguments := parse_value(text), dict):
        return arguments
    raise UsageError("""--edit takes a JSON object, as in --edit PAUSE='{"amount": 4}'.""")


@with_setup
def explain(setup: Setup, as_json: AsJson = False) -> None:
    """Print the stages that an agent can go through, as a Mermaid diagram."""
    flow = assemble(setup).explain()
    if as_json:
        terminal.say_json(flow)
    else:
        terminal.say(flow.mermaid())
