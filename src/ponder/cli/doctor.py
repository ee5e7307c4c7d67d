"""`ponder doctor`: a few short requests that show what works with a model."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

from ponder.agent import Agent
from ponder.cli import terminal
from ponder.cli.assembly import choose_model
from ponder.cli.options import EXIT, AsJson, Setup, in_flags, option
from ponder.core.blocking import blocking
from ponder.core.codec import as_data
from ponder.core.controls import Limits
from ponder.core.events import ModelCall, TextDelta
from ponder.core.messages import Image
from ponder.core.model import Model
from ponder.core.outcome import Outcome
from ponder.core.usage import Usage
from ponder.tools import tool

STOCK = {"A1": 41, "B2": 58}
_STYLES = {"ok": "green", "no": "yellow", "failed": "red", "skipped": "dim"}
_REFUSED = re.compile(
    r"HTTP (400|404|415|422)|HTTP 5\d\d: .*(image|vision|multimodal)", re.IGNORECASE
)

Result = Literal["ok", "no", "failed", "skipped"]
Verdict = tuple[Result, str]


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    """A model that lacks a feature gets "no", and one with which it goes wrong gets "failed"."""
    detail: str


def doctor(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="As for --model.")],
    base_url: Annotated[
        str | None, option("An OpenAI-compatible server that has MODEL.", "URL")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Spend about ten short requests on a model, and print what works."""
    examination = _Examination(choose_model(Setup(model=model, base_url=base_url)))
    findings = blocking(examination.run)(None if as_json else _show)
    usage = examination.usage
    if as_json:
        terminal.say_json(as_data({"model": model, "findings": findings, "usage": usage}))
    else:
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        tokens = "" if usage.total_tokens is None else f", {usage.total_tokens:,} tokens"
        terminal.note(f"{usage.turns} requests{tokens}{cost}", "dim")
    raise typer.Exit(EXIT["error" if any(each.result == "failed" for each in findings) else "ok"])


def _show(found: Finding) -> None:
    line = f"{found.check:<15}{found.result:<9}{terminal.one_line(in_flags(found.detail))}"
    terminal.say(line, _STYLES[found.result])


@tool(repeatable=True)
def stock(sku: str) -> int:
    """How many of one product are in stock."""
    return STOCK[sku]


@dataclass
class Sum:
    total: int


class _Examination:
    """Each check is a run, so that it goes the way of a user's own."""

    def __init__(self, model: Model) -> None:
        self._model, self.usage = model, Usage()
        self._events: list[object] = []

    async def run(self, report: Callable[[Finding], None] | None) -> list[Finding]:
        checks: dict[str, Callable[[], Awaitable[Verdict]]] = {
            "key": self._key,
            "streaming": self._streaming,
            "tools": self._tools,
            "parallel calls": self._parallel,
            "typed output": self._typed,
            "images": self._images,
            "context": self._context,
        }
        findings: list[Finding] = []
        for name, check in checks.items():
            unreachable = findings and findings[0].result == "failed"
            verdict: Verdict = ("skipped", "") if unreachable else await check()
            findings.append(Finding(name, *verdict))
            if report:
                report(findings[-1])
        return findings

    async def _ask(self, task: str, *, heard: bool = False, **given: Any) -> Outcome[Any]:
        attachments, self._events = given.pop("attachments", ()), []
        listener = self._events.append if heard else None
        agent = Agent(self._model, limits=Limits(turns=4), on_event=listener, **given)
        outcome = await agent.run(task, attachments=attachments)
        self.usage += outcome.usage
        return outcome

    async def _key(self) -> Verdict:
        outcome = await self._ask("Say hello.")
        return _judge(outcome, True, f"it answered in {outcome.seconds:.1f} s")

    async def _streaming(self) -> Verdict:
        outcome = await self._ask("Count from one to ten, in words.", heard=True)
        pieces = sum(isinstance(event, TextDelta) for event in self._events)
        if outcome.status == "ok" and pieces < 2:
            return "no", "the answer came in one piece"
        return _judge(outcome, True, f"{pieces} pieces")

    async def _tools(self) -> Verdict:
        outcome = await self._ask("How many of A1 are in stock?", tools=[stock])
        mode = (await self._model.profile()).tool_calls
        return _judge(outcome, str(STOCK["A1"]) in str(outcome.output), f"in {mode} mode")

    async def _parallel(self) -> Verdict:
        task = "Look up the stock of A1 and of B2, both at once."
        outcome = await self._ask(task, tools=[stock], heard=True)
        replies = (event.message for event in self._events if isinstance(event, ModelCall))
        most = max((len(reply.calls) for reply in replies), default=0)
        if most > 1 or outcome.status == "error":
            return _judge(outcome, True, "two in one reply")
        return "no", "one at a time" if most else "it called no tool"

    async def _typed(self) -> Verdict:
        outcome = await self._ask("What is 2 plus 3?", output=Sum)
        return _judge(outcome, outcome.output == Sum(5), "a valid object")

    async def _images(self) -> Verdict:
        if not (await self._model.profile()).images:
            return "no", "its server says that it does not see"
        outcome = await self._ask("Name this colour in one word.", attachments=[_blue_square()])
        verdict, detail = _judge(outcome, "blue" in str(outcome.output).lower(), "it sees")
        is_blind = verdict == "failed" and (not outcome.error or _REFUSED.search(outcome.error))
        return "no" if is_blind else verdict, detail  # many good models are blind

    async def _context(self) -> Verdict:
        if context := (await self._model.profile()).context:
            return "ok", f"{context:,} tokens, as it is listed"
        return "no", "not listed, so it is learnt from the first request that is too long"


def _judge(outcome: Outcome[Any], is_right: bool, detail: str) -> Verdict:
    if outcome.status != "ok":
        return "failed", outcome.error or f"it stopped: {outcome.stop_reason}"
    return ("ok", detail) if is_right else ("failed", f"it answered {outcome.output!r:.100}")


def _blue_square() -> Image:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\0\0\xff" * 64) * 64)
    return Image(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND"))
