"""Score smolagents or DSPy on the items, rules and step limit of quality.py.

    uv venv /tmp/peers && uv pip install -p /tmp/peers -e . smolagents openai dspy pandas
    /tmp/peers/bin/python benchmarks/quality_peers.py spider --peer dspy --data DIR \\
        --model NAME --base-url URL --limit 30

Neither uses native function calling. Each gets one SQL tool whose description has the tables, as
in smolagents' text-to-SQL tutorial. smolagents runs the model's Python in this process, in an
interpreter that is no sandbox.
"""

import ast
import os
import sqlite3
import sys
import time
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

import quality_harness as harness
from quality_harness import MAX_STEPS, SAMPLING, SHORT_ANSWER, Attempt

MAX_ROWS, QUERY_SECONDS, REPLY_SECONDS = 100, 30, 900
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
QUIET |= {"OTEL_SDK_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


class Database:
    """A read-only copy in memory, which remembers the rows of the last query that succeeded."""

    def __init__(self, folder, item):
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.rows, self.trace = None, []
        if "table" in item:
            import pandas

            frame = pandas.read_csv(folder / item["table"], thousands=",")
            frame.to_sql("data", self.connection, index=False)
        else:
            url = (folder / item["database"]).resolve().as_uri() + "?mode=ro"
            with closing(sqlite3.connect(url, uri=True)) as source:
                source.backup(self.connection)
        self.description = self._describe(samples=3 if "table" in item else 0)
        reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
        reading += (sqlite3.SQLITE_RECURSIVE,)
        self.connection.set_authorizer(lambda action, *_: int(action not in reading))

    def _describe(self, samples):
        ask = self.connection.execute
        lines = ["Runs a SQLite query and returns its rows as text. The tables are:"]
        for (table,) in ask("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = ask("SELECT name, type FROM pragma_table_info(?)", [table])
            keys = ask('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
            lines += [f"Table '{table}':", *(f"  - {name}: {kind}" for name, kind in columns)]
            lines += [f"  {own} refers to {other}.{key}" for own, other, key in keys]
            lines += [
                f"  Example: {row}" for row in ask(f'SELECT * FROM "{table}" LIMIT {samples}')
            ]
        return "\n".join(lines)

    def query(self, query):
        deadline = time.monotonic() + QUERY_SECONDS
        self.connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        self.trace.append(f"query: {query}")
        rows = self.connection.execute(query).fetchmany(MAX_ROWS + 1)
        self.rows = rows if len(rows) <= MAX_ROWS else None
        return "\n".join(map(str, rows[:MAX_ROWS])) + "\n(more rows)" * (self.rows is None)

    def close(self):
        self.connection.close()


def smolagents(options, database, question, short, attempt):
    import openai
    from smolagents import AgentError, CodeAgent, LogLevel, OpenAIModel, tool

    class Counted(OpenAIModel):
        def generate(self, *arguments, **settings):
            try:
                message = super().generate(*arguments, **settings)
            except openai.APIError as error:
                attempt.failed |= "context" not in str(error).lower()
                raise
            attempt.calls += 1
            attempt.tokens += message.token_usage.total_tokens
            attempt.trace.append(f"reply: {message.content}")
            return message

    @tool
    def sql_engine(query: str) -> str:
        """Runs a query.

        Args:
            query: The query to run, in correct SQL.
        """
        return database.query(query)

    sql_engine.description = database.description
    model = Counted(
        options.model,
        api_base=options.base_url,
        api_key=api_key(),
        client_kwargs={"timeout": REPLY_SECONDS},
        **SAMPLING,
    )
    agent = CodeAgent(
        [sql_engine],
        model,
        instructions=SHORT_ANSWER if short else None,
        max_steps=options.max_steps,
        verbosity_level=LogLevel.OFF,
    )
    try:
        result = agent.run(question, return_full_result=True)
    except AgentError as error:
        attempt.note = str(error)
        return None
    attempt.note = "" if result.state == "success" else result.state
    return result.output


def dspy(options, database, question, short, attempt):
    import dspy
    from dspy.utils.exceptions import DSPyError, LMError

    model = dspy.LM(
        f"openai/{options.model}",
        api_base=options.base_url,
        api_key=api_key(),
        model_type="chat",
        cache=False,
        timeout=REPLY_SECONDS,
        **SAMPLING,
    )
    arguments = {"query": {"type": "string"}}
    sql = dspy.Tool(database.query, name="sql_engine", desc=database.description, args=arguments)
    task = ("question -> answer: list[str]", SHORT_ANSWER) if short else ("question -> answer",)
    agent = dspy.ReAct(dspy.Signature(*task), tools=[sql], max_iters=options.max_steps)
    try:
        with dspy.context(lm=model, adapter=dspy.ChatAdapter(use_native_function_calling=False)):
            return getattr(agent(question=question), "answer", None)
    except (DSPyError, ValueError, RuntimeError) as error:
        attempt.note = f"{type(error).__name__}: {error}"
        attempt.failed = isinstance(error, LMError) and "context" not in str(error).lower()
        return None
    finally:
        attempt.calls = len(model.history)
        attempt.tokens = sum(call["usage"]["total_tokens"] for call in model.history)
        attempt.trace += [f"reply: {call['outputs']}" for call in model.history]


PEERS = {"smolagents": smolagents, "dspy": dspy}


def api_key():
    return os.environ.get("PONDER_API_KEY") or "none"  # or the client would send OpenAI's


def solve(options, folder, item):
    attempt, short = Attempt(None, tokens=0, calls=0), options.set == "wtq"
    with closing(Database(folder, item)) as database:
        answer = PEERS[options.peer](options, database, item["question"], short, attempt)
    attempt.given = values(answer) if short else database.rows
    attempt.trace += database.trace
    return attempt


def values(answer):
    """An untyped answer as a list of text. A row that was handed back whole counts as its cells."""
    if isinstance(answer, str) and answer.strip().startswith(("(", "[")):
        try:
            return values([ast.literal_eval(line.strip()) for line in answer.strip().splitlines()])
        except (ValueError, SyntaxError):
            return [answer]
    if isinstance(answer, list | tuple | set):
        return [value for each in answer for value in values(each)]
    return [] if answer is None else [str(answer)]


def main():
    parser = harness.parser(__doc__, ["spider", "wtq"])
    parser.add_argument("--peer", choices=PEERS, required=True)
    parser.set_defaults(max_steps=MAX_STEPS)
    options = parser.parse_args()
    if not options.base_url:
        parser.error("the peers need a server: give --base-url")
    os.environ.update(QUIET)
    setup = {"version": version(options.peer), "script": harness.digest_files([Path(__file__)])}
    return harness.score(options, lambda folder: partial(solve, options, folder), setup)


if __name__ == "__main__":
    sys.exit(main())
