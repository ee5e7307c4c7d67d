"""Chain of thought (Wei et al., 2022), with a vote among sampled chains (Wang et al., 2022)."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, ClassVar

from ponder.core.codec import as_text
from ponder.core.prompts import fill
from ponder.core.schema import allows, array_of, embed
from ponder.engines.stage import Stage, check_range, complete_stages, without_tools
from ponder.runtime import FlowStep, Run

REASON = Stage(
    name="reason",
    prompt='Work the problem out $steps. End with "The answer is" and the answer alone.',
)
VOTE = "vote"

_CONCLUDING = re.compile(r"\bthe answer is\b[*:]*", re.IGNORECASE)
_EMPHASISED = re.compile(r"(\*{1,3})([^*\s].*)\1", re.DOTALL)
_FULL_STOP = re.compile(r"(?<!\.)(?<!\.[A-Z])\.$")  # not that of "..." or "D.C."


def normalise(answer: Any) -> Hashable:
    """The default `vote_key`. It ignores case, spacing, and how a number is written."""
    if isinstance(answer, dict):
        return frozenset((key, normalise(value)) for key, value in answer.items())
    if isinstance(answer, list):
        return tuple(map(normalise, answer))
    text = " ".join(as_text(answer).casefold().split()).rstrip(".")
    number = re.fullmatch(r"[$€£]?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)", text)
    return Decimal(number[1].replace(",", "")) if number else text


@dataclass(frozen=True, kw_only=True)
class ChainOfThought:
    """Has the model reason step by step before it answers. It calls no tools.

    With `samples`, several chains of reasoning run at once, and the most common answer wins.
    """

    name: ClassVar[str] = "cot"

    steps: int | None = None
    """Ask for exactly this many steps, as JSON. A small model does far better in free prose."""
    samples: int = 1
    """How many chains vote. Once the leading answer can't be caught, the rest are cancelled."""
    max_parallel: int | None = None
    """How many chains run at once. The fewer, the more is saved by an early majority."""
    temperature: float | None = None
    """By default 0.7 for a vote, and the model's own setting for a single chain."""
    vote_key: Callable[[Any], Hashable] = normalise
    """A function of an answer. Answers with equal keys vote together."""
    prompt: str = ""
    """Short for `reasoner=Stage(prompt=...)`."""
    reasoner: Stage = REASON
    """Writes each chain. `$steps` in its prompt becomes "step by step" or "in 3 steps"."""
    vote_stage: str = VOTE
    """The name of the vote in the trace."""

    def __post_init__(self) -> None:
        complete_stages(self)
        check_range(self, 0, of="temperature")
        check_range(self, 1, of="steps samples max_parallel")

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        await without_tools(run, self.name, "Use an engine that acts, such as react.")
        stage = Stage(prompt=self.prompt).over(self.reasoner)
        chain = partial(reason, steps=self.steps, stage=stage)
        if self.samples == 1:
            return await chain(run, temperature=self.temperature)
        temperature = 0.7 if self.temperature is None else self.temperature
        # A sample that was steered alone would be outvoted.
        sample = partial(chain, temperature=temperature, steerable=False)
        return await vote(
            run,
            sample,
            self.samples,
            key=self.vote_key,
            limit=self.max_parallel,
            stage=self.vote_stage,
        )

    def flow(self) -> list[FlowStep]:
        """The engine's stages, as `Agent.explain` shows them."""
        voting = [FlowStep(self.vote_stage)] if self.samples > 1 else []
        return [FlowStep(self.reasoner.name), *voting]


async def reason(
    run: Run,
    steps: int | None = None,
    stage: Stage = REASON,
    temperature: float | None = None,
    *,
    steerable: bool = True,
) -> Any:
    """Ask for one chain of reasoning, emit its steps as thoughts, and return its answer."""
    stage = stage.over(REASON)
    chat = run.chat(fill(stage.prompt, steps=f"in {steps} steps" if steps else "step by step"))
    chat.steerable = steerable
    if steps is None:
        prose = await stage.ask(run, chat, str, temperature=temperature)
        for paragraph in filter(str.strip, prose.split("\n\n")):
            run.emit("thought", paragraph.strip(), stage=stage.name)
        return await run.conform(_conclusion(run, prose))
    working = array_of({"type": "string"}, minItems=steps, maxItems=steps)
    shape = embed({"steps": working, "answer": run.output_schema})
    chain = await stage.ask(run, chat, shape, temperature=temperature)
    for thought in chain["steps"]:
        run.emit("thought", thought, stage=stage.name)
    return chain["answer"]


def _conclusion(run: Run, prose: str) -> str:
    """The answer at the end of a chain. An object or a list may need all that went before."""
    schema = run.output_schema
    if allows(schema, "object") or allows(schema, "array"):
        return prose
    said = _unadorned(prose) or prose
    bare = _CONCLUDING.split(prose)[-1].removesuffix(".").strip("* \n") or prose
    if said != bare and not run.patched("cot_keeps_stars"):
        said = bare
    figure = normalise(said)
    return str(figure) if isinstance(figure, Decimal) and not allows(schema, "string") else said


def _unadorned(prose: str) -> str:
    """What follows the last "The answer is", less a full stop and Markdown's paired stars."""
    start = max((found.end() for found in _CONCLUDING.finditer(prose)), default=0)
    line, said = prose[:start].rpartition("\n")[2], _FULL_STOP.sub("", prose[start:].strip())
    opening = re.search(r"(?<!\S)(\*{1,3})\w[^*]*$", line)  # as in "**The answer is 4**"
    if opening and opening[1] in said:
        said = "".join(said.rsplit(opening[1], 1))
    emphasised = _EMPHASISED.fullmatch(said)
    return _FULL_STOP.sub("", emphasised[2] if emphasised else said).strip()


async def vote(
    run: Run,
    sample: Callable[[Run], Any],
    samples: int,
    *,
    key: Callable[[Any], Hashable] = normalise,
    limit: int | None = None,
    stage: str = VOTE,
) -> Any:
    """Run `sample` concurrently, and return the most common answer once no other can catch up.

    A tie goes to the answer that came first.
    """
    votes, answers, left = Counter[Hashable](), dict[Hashable, Any](), samples
    chains = {f"sample-{number + 1}": sample for number in range(samples)}
    async with run.as_completed(chains, limit=limit) as finished:
        async for chain in finished:
            left -= 1
            if chain.error:
                if not votes and not left:
                    raise chain.error
                run.diagnose(
                    "sample_lost", f"A chain gave no vote: {chain.error}", "Check the prompt."
                )
                continue
            answers.setdefault(key(chain.value), chain.value)
            votes[key(chain.value)] += 1
            (leader, lead), (_, second) = [*votes.most_common(2), (None, 0)][:2]
            run.propose(answers[leader])
            if lead > second + left:
                break
    tally = {as_text(answers[each]): count for each, count in votes.most_common()}
    result = {"agreement": lead / votes.total(), "votes": tally}
    run.emit("reflection", f"{lead} of {votes.total()} chains agree.", result=result, stage=stage)
    return answers[leader]
