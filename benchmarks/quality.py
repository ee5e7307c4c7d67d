"""Score Ponder on a public data set, through its public API and with its default prompts.

    python benchmarks/quality.py spider --data DIR --model local --limit 30

The last line is JSON, with `set`, `n`, `correct`, `tokens` and `seconds`.
"""

import dataclasses
import os
import sys
from functools import partial
from pathlib import Path

import quality_harness as harness
from quality_harness import SHORT_ANSWER, Attempt

import ponder
from ponder import Agent, PonderError, Tool, UsageError
from ponder.core.errors import ContextOverflow
from ponder.engines import Reflect, Supervisor, resolve_engine
from ponder.models import OpenAIChat, resolve
from ponder.packs import RAG


def bfcl(agent, folder):
    """The first reply that is not doubted ends the run: a valid call waits for approval."""
    agent = agent.replace(retries=0)

    def solve(item):
        tools = [as_tool(function) for function in item["functions"]]
        outcome = agent.run_sync(item["question"], tools=tools, strict=True)
        calls = next((c.message.calls for c in outcome.model_calls if c.message.calls), ())
        if any(call.error for call in calls):  # what can't be parsed is no call
            calls = ()
        return attempt(outcome, [{call.name: call.arguments} for call in calls])

    return solve


def as_tool(function):
    def never(**arguments):
        raise AssertionError("A tool ran without its approval.")

    schema = json_schema(function["parameters"])
    return Tool(function["name"], schema, never, function["description"], approval=True)


def json_schema(schema):
    """The leaderboard's schemas name Python's types."""
    fixed = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in fixed:
        names = {"dict": "object", "float": "number", "tuple": "array"}
        fixed["type"] = names.get(fixed["type"], fixed["type"])
    if "properties" in fixed:
        fixed["properties"] = {name: json_schema(p) for name, p in fixed["properties"].items()}
    if "items" in fixed:
        fixed["items"] = json_schema(fixed["items"])
    return fixed


def spider(agent, folder):
    from ponder.toolkits import SQLToolkit

    def solve(item):
        outcome = agent.run_sync(item["question"], tools=SQLToolkit(folder / item["database"]))
        last = next(reversed(outcome.results("sql_query")), None)
        return attempt(outcome, last.rows if last and not last.truncated else None)

    return solve


def wtq(agent, folder):
    from ponder.toolkits import CSVToolkit

    agent = agent.replace(output=list[str], instructions=SHORT_ANSWER)

    def solve(item):
        with CSVToolkit(folder / item["table"]) as table:
            return ask(agent.replace(tools=table), item)

    return solve


def gsm8k(agent, folder):
    return partial(ask, agent.replace(output=float))


def hotpotqa(agent, folder):
    search = RAG(harness.read_lines(folder / "corpus.jsonl"), mode="tool")
    agent = agent.replace(instructions=SHORT_ANSWER)
    if isinstance(team := agent.spec.engine, Supervisor):
        workers = [worker.use(search) for worker in team.workers]
        return partial(ask, agent.replace(engine=Supervisor(workers)))
    return partial(ask, agent.use(search))


SETS = {
    "bfcl": (bfcl, "functions"),
    "spider": (spider, "react"),
    "wtq": (wtq, "react"),
    "gsm8k": (gsm8k, "cot"),
    "hotpotqa": (hotpotqa, "react"),
}


def ask(agent, item):
    outcome = agent.run_sync(item["question"])
    return attempt(outcome, outcome.output)


def attempt(outcome, given):
    too_long = isinstance(outcome.exception, ContextOverflow)
    return Attempt(
        given,
        outcome.usage.total_tokens,
        outcome.usage.turns,
        note=": ".join(filter(None, [outcome.stop_reason, outcome.error])),
        failed=outcome.stop_reason == "model_error" and not too_long,
        trace=[f"{s.type}: {s.error or s.content}" for s in outcome.steps],
    )


def choose_model(options):
    if not options.base_url:
        model, mode = resolve(options.model), options.tool_calls
        return dataclasses.replace(model, tool_calls=mode) if mode else model
    key = os.environ.get("PONDER_API_KEY")
    settings = {"repairs": True, "check_arguments": False, **harness.SAMPLING}
    settings["tool_calls"] = options.tool_calls or "auto"
    return OpenAIChat(options.model, base_url=options.base_url, api_key=key, **settings)


def choose_engine(options):
    """`reflect` and `supervisor` have the set's usual engine do the work, with its options."""
    if options.engine not in ("reflect", "supervisor"):
        return with_options(options.engine, options)
    usual = with_options(SETS[options.set][1], options)
    if options.engine == "reflect":
        return Reflect(generator=usual)
    if options.set != "hotpotqa":
        raise UsageError("Only hotpotqa has a worker for a supervisor.")
    return Supervisor([Agent(name="researcher", description="Looks up one fact", engine=usual)])


def with_options(kind, options):
    engine = resolve_engine(kind)
    for name in ("samples", "max_steps"):
        if (value := getattr(options, name)) is not None:
            if not hasattr(engine, name):
                raise UsageError(f"The engine {kind} has no {name}.")
            engine = dataclasses.replace(engine, **{name: value})
    if options.samples:  # one at a time, so that an early majority saves the rest
        engine = dataclasses.replace(engine, max_parallel=1)
    return engine


def identity(model):
    """What the answers depend on, besides the options."""
    weights = Path(model.removeprefix("local:")).expanduser()
    return {
        "source": harness.digest_files(Path(ponder.__file__).parent.rglob("*.py")),
        "script": harness.digest_files([Path(__file__)]),
        "weights": [weights.stat().st_size, weights.stat().st_mtime] if weights.is_file() else None,
    }


def main():
    parser = harness.parser(__doc__, SETS)
    parser.add_argument("--engine", help="by default functions for bfcl, cot for gsm8k, else react")
    parser.add_argument("--samples", type=int, metavar="N", help="chains that vote, for cot")
    parser.add_argument("--tool-calls", choices=("native", "json", "text"), help="by default auto")
    parser.add_argument("--verbose", action="store_true", help="show steps on standard error")
    options = parser.parse_args()
    solver, usual = SETS[options.set]
    options.engine = options.engine or usual
    try:
        agent = Agent(choose_model(options), engine=choose_engine(options), verbose=options.verbose)
        return harness.score(options, partial(solver, agent), identity(options.model))
    except PonderError as error:
        return f"Error: {error}"


if __name__ == "__main__":
    sys.exit(main())
