"""A thread's history: what each earlier run said and did. Earlier runs are read, never replayed."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter

from ponder.core.codec import as_text, decode, dumps
from ponder.core.messages import Message
from ponder.core.prompts import Prompts, fill
from ponder.core.store import Store, list_runs
from ponder.journal.codec import (
    belongs_to,
    read_records,
    scope_of,
    scope_path,
    write_message,
)
from ponder.journal.log import CallState, Journal, is_linked, link
from ponder.journal.records import Asked, Compacted, Delegated, Link, Return, Summary
from ponder.journal.transcript import (
    SideEffect,
    exchanges,
    sequel,
    side_effects,
    transcript,
    waiting_calls,
)


@dataclass(eq=False)
class EarlierRun:
    """What one earlier run of a thread said, and the side effects that it had."""

    link: Link
    messages: list[Message]
    done: list[SideEffect]
    blocked_by: frozenset[str] = frozenset()
    """The sub-agents whose packs refused this run's input."""
    work: dict[str, list[Message]] = field(default_factory=dict)
    """The tool calls and reports of the sub-agents that keep their own history, by their names."""
    summaries: list[Compacted] = field(default_factory=list)
    """Those that its agents wrote of earlier turns, for want of room."""
    tokens: dict[int, int] = field(default_factory=dict)
    """What its messages take in a request, by the size of a page, once that has been counted."""

    @cached_property
    def size(self) -> int:
        """About how many bytes it takes in memory, with its messages also as they are sent."""
        messages = [*self.messages, *(m for own in self.work.values() for m in own)]
        return sum(1000 + 2 * len(dumps(write_message(m))) for m in messages) + 500 * len(self.done)


@dataclass
class History:
    """The earlier runs of a thread, the oldest of them as a summary."""

    runs: list[EarlierRun] = field(default_factory=list)
    """Oldest first, from where the summary leaves off."""
    summary: str = ""
    summarised: list[SideEffect] = field(default_factory=list)
    """The side effects of the runs that the summary stands for."""
    window: int | None = None
    """The size in tokens of a request that the model refused as too long, in the run before."""
    waiting: list[tuple[CallState, SideEffect]] = field(default_factory=list)
    """The calls of kept runs that a person has yet to decide on."""
    through: Link | None = None
    """The last run that the summary stands for."""
    is_final: bool = True
    """Only deleting a run of this very thread can change it."""

    @property
    def size(self) -> int:
        """About how many bytes it takes in memory."""
        runs: int = sum(map(attrgetter("size"), self.runs))
        return runs + len(self.summary) + 500 * len(self.summarised)

    def messages(self, prompts: Prompts) -> list[Message]:
        """The conversation so far."""
        messages = [*chain.from_iterable(map(attrgetter("messages"), self.runs))]
        if self.summary:
            text = fill(prompts.summary, summary=self.summary)
            messages.insert(0, Message("system", text, ref="@summary"))
        return messages

    def side_effects(self) -> list[SideEffect]:
        """Every side effect of the earlier runs, the oldest first, and then those that wait."""
        done = chain.from_iterable(map(attrgetter("done"), self.runs))
        return [*self.summarised, *done, *(effect for _, effect in self.waiting)]

    def work(self) -> list[Message]:
        """The messages that only some sub-agent is shown."""
        return [m for run in self.runs if run.work for own in run.work.values() for m in own]


async def load_history(
    store: Store, journal: Journal, prompts: Prompts, known: History | None = None
) -> History:
    """Walk back from a run through those that it follows, as far as the latest summary reaches.

    `known` is the history of the run that this one follows, which can spare the rest of the walk.
    """
    history, reader = History(), _Reader(store)
    summary, covered = _summary(journal), False
    refusals = _Refusals()
    seen, links, has_gap = {journal.run_id}, _links(journal), False
    ends = {kept["run_id"]: kept["upto"] for kept in journal.start.kept or ()}
    after = journal.start.after
    known = known if after is None else None
    while links:
        previous = links.pop()
        is_replaced = after is not None and _is_later(previous, after)
        covered = covered or (summary is not None and previous == summary.through)
        if summary and covered and summary.done is not None:
            break  # an older summary has no side effects, so the runs behind it are read for them
        part = _across_gap(previous, ends) if has_gap else previous
        earlier = await reader.read(part)
        history.is_final &= _is_final(earlier, part, journal, has_gap)
        if "since" in previous:
            ends[previous["run_id"]] = previous["since"]
            if earlier.records:
                late = _late_part(earlier, previous, prompts)
                history.runs.append(_side_effects_only(late) if is_replaced else late)
            continue
        if earlier.run_id in seen or not earlier.records:
            through = summary.through if summary and not covered else None
            links += await _before_deleted(store, previous, through, seen)
            known, has_gap, after = None, True, after if is_replaced else None
        else:
            # A run of format 1 was shown refused turns, and its stored requests count on that.
            later = refusals if journal.start.format > 1 else None
            run = _earlier_run(earlier, previous, prompts, later, kept="upto" in part)
            refusals.count(earlier)
            if covered:
                history.summarised[:0] = run.done
            else:
                history.runs.append(_side_effects_only(run) if is_replaced else run)
            if len(seen) == 1:
                windows = (ask.window for ask in earlier.of_kind(Asked) if ask.window)
                history.window = min(windows, default=None)
            links = _links(earlier)
            if not is_replaced:
                summary, after = summary or _summary(earlier), earlier.start.after
            is_plain = min(journal.start.format, earlier.start.format) > 1 and refusals.is_clear
            if known and is_plain and not covered and _take_over(history, known, summary):
                break
            known = None
        seen.add(earlier.run_id)
    for kept in journal.start.kept or ():
        for call, effect in waiting_calls(await reader.read(kept), prompts):
            history.waiting.append((call, effect._replace(ref=_prefix(kept) + effect.ref)))
    history.runs.reverse()
    if summary:
        history.summary, history.through = summary.text, summary.through
        history.summarised += (SideEffect(*stored) for stored in summary.done or ())
    return history


def _is_later(run: Link, after: Link) -> bool:
    """Whether a walk back has yet to reach a run. That may have been deleted, so times count."""
    return not after or (run["run_id"] != after["run_id"] and run["created"] >= after["created"])


def _side_effects_only(run: EarlierRun) -> EarlierRun:
    return EarlierRun(run.link, [], run.done)


def _across_gap(named: Link, ends: dict[str, int]) -> Link:
    """A link that reaches to where its run's next part begins, or else to the run's end.

    The deleted run may have been the one that said how far a kept run had got.
    """
    whole = {name: value for name, value in named.items() if name != "upto"}
    return whole | {"upto": ends[named["run_id"]]} if named["run_id"] in ends else whole


def _take_over(history: History, known: History, summary: Summary | None) -> bool:
    """End a walk with the runs that are known, if it is clear which of them a summary leaves."""
    runs = known.runs
    if summary is None:
        history.summary, history.through = known.summary, known.through
        history.summarised = [*known.summarised]
    elif summary.done is None:
        return False
    elif summary.through != known.through:
        links = [run.link for run in runs]
        if summary.through not in links:
            return False
        runs = runs[links.index(summary.through) + 1 :]
    history.runs += reversed(runs)
    return True


def _is_final(earlier: Journal, named: Link, journal: Journal, has_gap: bool) -> bool:
    """Whether what a link stands for is in a run's own thread, and can't grow."""
    if named["thread"] != journal.start.thread:
        return False
    # A result that an outage held up is added later. And a gap can hide that a run was kept.
    may_go_on = has_gap and earlier.records and earlier.info().status != "ok"
    return "upto" in named or not (earlier.doubts() or may_go_on)


def _links(journal: Journal) -> list[Link]:
    """What comes straight before a run in its thread, the oldest first."""
    start = journal.start
    return [start.follows, *(start.late or ())] if start.follows else []


def _prefix(run: Link) -> str:
    """What the references to an earlier run's messages begin with."""
    return f"@{run['run_id']}/"


class _Refusals:
    """Counts, from the newest run back, the turns in a row that were refused outright.

    One refusal is blamed on its own turn. After two, the cause is likelier to lie in the history:
    in input that no model has accepted yet, or in an image that has since expired.
    """

    def __init__(self) -> None:
        self.by_anyone = self.by_provider = self._without_images = 0
        self.blames_images = False

    @property
    def is_clear(self) -> bool:
        """Whether the runs counted so far make no difference to those before them."""
        return vars(self) == vars(_Refusals())

    def count(self, journal: Journal) -> None:
        end, replies = journal.end, _replies(journal)
        if any(ask.reason != "refusal" for ask in replies):
            self.by_anyone = self.by_provider = self._without_images = 0
        elif end and (end.blocked or replies) and journal.is_shown:
            self.by_anyone += 1
            if replies or end.stop_reason == "model_error":
                self.by_provider += 1
                self._without_images += not any(m.images or m.files for m in journal.task())
                self.blames_images |= self._without_images >= 2


def _replies(journal: Journal) -> list[Asked]:
    return [ask for ask in journal.of_kind(Asked) if ask.stage != "summary"]


def _earlier_run(
    journal: Journal, named: Link, prompts: Prompts, later: _Refusals | None, *, kept: bool
) -> EarlierRun:
    said = transcript(journal, prompts, kept=kept)
    done = [effect for _, effect in side_effects(journal, prompts)]
    blocking = [each for each in journal.of_kind(Delegated) if _refused(journal, each)]
    if later:
        said, done = _screened(journal, said, done, [each.key for each in blocking], later, prompts)
    run = _of_the_thread(named, said, done)
    run.summaries = [each for each in journal.of_kind(Compacted) if each.through]
    run.blocked_by = frozenset(each.agent for each in blocking)
    for each in journal.of_kind(Delegated) if said else ():
        if each.remembers and (report := journal.get(Return, each.key)) and not report.blocked:
            own = _own_work(journal, each, report, prompts)
            run.work.setdefault(each.agent, []).extend(_of_the_thread(named, own, []).messages)
    return run


def _refused(journal: Journal, work: Delegated) -> bool:
    """Whether a sub-agent blocked its input, or never got as far as to pass it."""
    ended = journal.get(Return, work.key)
    return bool(ended and ended.blocked) or not journal.admitted(scope_path(work.key, work.agent))


def _late_part(journal: Journal, named: Link, prompts: Prompts) -> EarlierRun:
    """What a kept run did after later runs had followed it."""
    before = journal.copy(named["since"])
    known = {effect for _, effect in side_effects(before, prompts)}
    done = [effect for _, effect in side_effects(journal, prompts) if effect not in known]
    if journal.end and journal.end.blocked:
        return _of_the_thread(named, [], [each._replace(result=prompts.withheld) for each in done])
    return _of_the_thread(named, sequel(before, journal, prompts), done)


def _own_work(journal: Journal, work: Delegated, report: Return, prompts: Prompts) -> list[Message]:
    is_own = partial(_lies_in, scope_path(work.key, work.agent))
    messages = [*exchanges(journal, prompts, is_own)]
    if report.output is not None:
        messages.append(Message("assistant", as_text(decode(report.output)), ref=report.key))
    return messages


def _lies_in(scope: str, key: str) -> bool:
    return scope_of(key) == scope


def _of_the_thread(named: Link, said: list[Message], done: list[SideEffect]) -> EarlierRun:
    prefix = _prefix(named)
    return EarlierRun(
        named,
        [replace(message, ref=prefix + message.ref) for message in said],
        [effect._replace(ref=prefix + effect.ref) for effect in done],
    )


def _screened(
    journal: Journal,
    said: list[Message],
    done: list[SideEffect],
    blocking: list[str],
    later: _Refusals,
    prompts: Prompts,
) -> tuple[list[Message], list[SideEffect]]:
    """A run's messages and side effects, without what was refused or may have caused a refusal."""
    end, replies = journal.end, _replies(journal)
    # An engine may have caught a refusal, and ended for a reason of its own.
    refused = any(ask.reason == "refusal" for ask in replies)
    blocked = bool(end and (end.blocked or (refused and end.status != "ok")))
    in_doubt = bool(blocking) or end is None or end.output is None
    if blocked := blocked or (in_doubt and later.by_anyone >= 2):
        # The last tool results were refused; or, if the model never got as far, the task.
        calling = [i for i, m in enumerate(said) if m.calls and journal.get(Asked, m.ref)]
        said = said[: calling[-1]] if calling else []
    elif later.by_anyone - later.by_provider > 2 and said and said[-1].role == "assistant":
        said = said[:-1]  # no hook has yet seen this answer in a request
    if later.blames_images:
        said = [_without_images(message, prompts) for message in said]
    shown = {message.ref for message in said}

    def screen(effect: SideEffect) -> SideEffect:
        # A result that only a script saw reaches a model first in the note, on a later turn.
        untried = later.by_anyone and not any(effect.ref in ask.sent for ask in replies)
        suspect = blocked or untried or any(belongs_to(effect.ref, key) for key in blocking)
        if effect.ref in shown or not suspect:
            return effect
        arguments = "" if later.by_provider > 2 else effect.arguments
        return effect._replace(arguments=arguments, result=prompts.withheld)

    return said, [*map(screen, done)]


def _without_images(message: Message, prompts: Prompts) -> Message:
    if not (message.images or message.files):
        return message
    files = tuple(replace(file, data=b"") for file in message.files if file.text)
    lost = message.images or len(files) < len(message.files)
    content = f"{message.content}\n{prompts.no_image}".strip() if lost else message.content
    return replace(message, images=(), files=files, content=content)


def _summary(journal: Journal) -> Summary | None:
    summaries = journal.of_kind(Summary)
    return summaries[-1] if summaries else None


async def _before_deleted(
    store: Store, deleted: Link, summarised: Link | None, seen: set[str]
) -> list[Link]:
    earliest = summarised["created"] if summarised else 0
    for run in await list_runs(store, deleted.get("user"), thread=deleted["thread"]):
        if earliest <= run.created <= deleted["created"] and run.run_id not in seen:
            return [link(run)]
    return []


class _Reader:
    """Reads a thread's runs newest first, in growing pages if the store has `read_many`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: dict[str, list[str]] = {}
        self._listed = Counter[str]()
        self._singly = 2  # most threads are short, and a page costs two queries

    async def read(self, run: Link) -> Journal:
        """The records that a link stands for. There are none if that run has been deleted."""
        run_id, self._singly = run["run_id"], self._singly - ("upto" not in run)
        if self._singly < 0 and "upto" not in run and run_id not in self._lines:
            await self._read_page(run)
        lines = self._lines.pop(run_id, None) or await self._store.read(run_id)
        journal = Journal(run_id, read_records(run_id, lines[: run.get("upto")]))
        return journal if is_linked(journal, run) else Journal(run_id)

    async def _read_page(self, run: Link) -> None:
        run_id, thread = run["run_id"], run["thread"]
        while thread is not None and (read_many := getattr(self._store, "read_many", None)):
            offset = self._listed[thread]
            page = {"limit": min(max(16, offset), 256), "offset": offset}
            listed = await list_runs(self._store, run.get("user"), thread=thread, **page)
            ids = [each.run_id for each in listed]
            self._listed[thread] += len(ids)
            if run_id in ids:
                self._lines |= await read_many(ids[ids.index(run_id) :])
            if run_id in ids or not ids:
                return
