"""A replay that goes on where a real one would stop to ask a model, a person or a `once`.

It stands in for each such answer, to find out whether the engine then meets the rest of its
records. No stand-in is recorded.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ponder.core.pauses import Answer, Approve, Respond
from ponder.journal.codec import belongs_to
from ponder.journal.records import Called, Effect
from ponder.runtime.ask_hooks import Reply
from ponder.runtime.context import Chat
from ponder.runtime.frame import Attempt
from ponder.runtime.halts import Sealed, Stopped
from ponder.runtime.matching import told
from ponder.runtime.run import Run
from ponder.runtime.scope import Pass, Scope
from ponder.tools import Tool

STAND_IN = "<not known yet>"
MAX_STAND_INS = 100  # an engine may ask again for as long as it dislikes the answer


class Lookahead:
    """Watches the scopes of one replay."""

    def __init__(self) -> None:
        self._scopes: list[Scope] = []
        self.stood_in: list[str] = []
        """The effects with no result yet that come before recorded ones, in words."""
        self.tools: Mapping[str, Tool | None] = {}
        """The tool of each call that the replay came to, by the call's key."""

    def watch(self, attempt: Attempt) -> None:
        attempt.make_run, self.tools = self._make_run, attempt.tools

    def _make_run(self, scope: Scope) -> Run:
        if _is_revisited(scope):
            return Run(scope)
        self._scopes.append(scope)
        return _Probe(scope, self)

    def unreached(self) -> Iterator[tuple[Effect, str | None]]:
        """The records that only a live run can come to. And, with the reason, the unfinished
        calls and open questions that a stop now cuts off."""
        for scope in reversed(self._scopes):
            journal = scope.journal
            if isinstance(scope.halt, Stopped):
                calls = (c for c in journal.of_kind(Called) if not journal.call(c.key).result)
                for work in (*calls, *journal.open_pauses()):
                    if any(belongs_to(work.key, each.key) for each in scope.ahead):
                        yield work, scope.halt.reason
            elif scope.halt:
                yield from ((each, None) for each in scope.ahead)

    def notes(self) -> Iterator[str]:
        """What a resume will do that the old code did not, and what it will leave out."""
        yield from (f"It first comes to {each}." for each in dict.fromkeys(self.stood_in))
        for scope in self._scopes:
            if isinstance(scope.halt, Stopped) and scope.ahead:
                yield f"It now stops early ({scope.halt.reason})."
            else:
                yield from (f"It passes over {told(each)}." for each in scope.unclaimed)

    async def past(self, scope: Scope, effect: Awaitable[Any], what: str, stand_in: Any) -> Any:
        """An effect's recorded result, or else the stand-in if there are records beyond it."""
        before, was_cut = len(scope.unclaimed), scope.halt is not None
        try:
            return await effect
        except Sealed:
            more = scope.finished or any(each.ahead for each in _lineage(scope))
            if was_cut or not more or len(self.stood_in) >= MAX_STAND_INS:
                raise
        is_new = len(scope.unclaimed) == before
        self.stood_in.append(f"the {'new' if is_new else 'open'} {what}")
        scope.halt = None
        return stand_in


class _Probe(Run):
    def __init__(self, scope: Scope, lookahead: Lookahead) -> None:
        super().__init__(scope)
        self._past = partial(lookahead.past, scope)

    async def ask(self, chat: Chat, **options: Any) -> Reply:
        name = options.get("name") or options.get("stage")
        what = f"model call {name!r}" if name else "model call"
        reply: Reply = await self._past(super().ask(chat, **options), what, Reply(answer=STAND_IN))
        return reply

    async def once(self, function: Callable[[], Any], *, name: str | None = None) -> Any:
        what = f"once {name or getattr(function, '__name__', '')!r}"
        return await self._past(super().once(function, name=name), what, STAND_IN)

    async def recall(self, load: Callable[[], Any]) -> None:
        await self._past(super().recall(load), "recall", None)

    async def ask_human(self, prompt: str, **options: Any) -> Answer:
        kind = options.get("kind", "question")
        given = Approve() if kind == "review" else Respond(STAND_IN)
        what = f"{kind} {prompt[:100]!r}"
        answer: Answer = await self._past(super().ask_human(prompt, **options), what, given)
        return answer

    async def sleep(self, seconds: float, *, name: str = "sleep") -> None:
        await self._past(super().sleep(seconds, name=name), "wait", None)


def _lineage(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent


def _is_revisited(scope: Scope) -> bool:
    """Whether a scope lies in work that has its result, where a resume overlooks any change."""
    return any(each.parent and each.own_pass >= Pass.REPLAY for each in _lineage(scope))
