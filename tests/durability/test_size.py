import random
from itertools import count

import pytest

from ponder import Agent, Call
from ponder.engines import ReAct
from ponder.testing import Say, ScriptedModel

pytestmark = pytest.mark.slow

THOUGHT = "I have not seen all of it yet, so I need the next page."


async def size_after(steps, path, connect):
    chance, numbers = random.Random(0), count()

    async def fetch(page: int) -> str:
        """Fetch a page."""
        return chance.randbytes(512).hex()

    def reply(_):
        model.requests.clear()
        call = Call("fetch", {"page": next(numbers)}, "call_" + chance.randbytes(12).hex())
        return Say(calls=[call], thought=THOUGHT) if call.arguments["page"] < steps else "Done."

    model, store = ScriptedModel(reply), connect(path / f"{steps}/runs.db")
    outcome = await Agent(model, tools=[fetch], engine=ReAct(steps + 1), store=store).run("Read.")
    assert (outcome.status, len(outcome.results("fetch"))) == ("ok", steps)
    await store.close()
    return sum(file.stat().st_size for file in (path / str(steps)).iterdir())


async def test_a_long_run_is_small_and_grows_in_step(tmp_path, connect):
    small, large = [await size_after(steps, tmp_path, connect) for steps in (200, 2000)]
    print(f"200 steps: {small:,} bytes. 2,000 steps: {large:,} bytes.")
    assert small <= 530_000
    assert large <= 11 * small
