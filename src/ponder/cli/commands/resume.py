"""`ponder resume`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ponder.cli import setups, terminal
from ponder.cli.driver import Driver
from ponder.cli.errors import EXIT
from ponder.cli.options import AsJson, By, RunId, Setup, option, with_setup
from ponder.cli.pauses import response, user_name
from ponder.core.errors import UsageError
from ponder.core.pauses import ANSWERS, Answer, Approve, Pause, Reject, Retry

Repeated = list[str] | None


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
    no_input: Annotated[
        bool, option("Ask nothing, even at a terminal.", None, "--no-input")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Go on with a run after a pause, a crash, an outage or a limit."""
    if reason is not None and not reject:
        raise UsageError("--reason goes with --reject.")
    driver, by = Driver(_setup_of(run, setup)), by or user_name()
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


def _setup_of(run: str, given: Setup) -> Setup:
    setups.store_of(run, given.store, given.agent)  # an unknown run is the first thing to say
    setup = setups.recall(run, given)
    if not (setup.agent or setup.model):
        raise UsageError(
            f"Run {run} has no kept options. Give its --agent, or its --model and the rest."
        )
    return setup


def _answers(given: list[tuple[str, Answer]], pauses: dict[str, Pause]) -> dict[str, Answer]:
    """`all` stands for the open pauses that take such an answer and have no other, waits apart."""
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
    try:
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    raise UsageError("""--edit takes a JSON object, as in --edit PAUSE='{"amount": 4}'.""")
