import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

from ponder.core.errors import ToolError, UsageError
from ponder.tools import Tool, ToolContext, cached, tool


async def call(found, *, user=None, run="run", **arguments):
    return await found.invoke(found.validate(arguments), ToolContext(user, "key", run, "agent"))


class Weather:
    def __init__(self):
        self.calls = []
        self.open = asyncio.Event()
        self.open.set()

    async def forecast(self, city: str, days: int = 1) -> str:
        """The weather to come."""
        self.calls.append(city)
        await self.open.wait()
        if city == "nowhere":
            raise ToolError("no such city")
        return f"sun in {city}"


@pytest.fixture
def weather():
    return Weather()


async def started(*calls):
    tasks = [asyncio.create_task(one) for one in calls]
    await asyncio.sleep(0.01)
    return tasks


async def test_a_repeated_call_is_answered_from_memory(weather):
    forecast = cached(weather.forecast)
    assert await call(forecast, city="Oslo") == "sun in Oslo"
    assert await call(forecast, days="1", city="Oslo") == "sun in Oslo"
    assert await forecast("Oslo", 1) == "sun in Oslo"
    await call(forecast, city="Oslo", days=2)
    assert weather.calls == ["Oslo", "Oslo"]


def test_the_tool_keeps_its_terms(weather):
    inner = tool(weather.forecast, name="w", approval=True, repeatable=True, category="sky")
    outer = cached(inner)
    assert outer.spec == inner.spec
    assert (outer.approval, outer.repeatable, outer.category) == (True, True, "sky")


async def test_a_result_expires(weather):
    forecast = cached(weather.forecast, ttl=0.01)
    await call(forecast, city="Oslo")
    await asyncio.sleep(0.02)
    await call(forecast, city="Oslo")
    assert weather.calls == ["Oslo", "Oslo"]


async def test_a_key_says_which_calls_are_the_same(weather):
    forecast = cached(weather.forecast, key=lambda city, **_: city.lower())
    assert await call(forecast, city="Oslo") == await call(forecast, city="OSLO", days=3)


async def test_the_least_recently_used_result_goes_first(weather):
    forecast = cached(weather.forecast, max_size=2)
    for city in "abacab":
        await call(forecast, city=city)
    assert weather.calls == list("abcb")


async def test_overlapping_calls_share_an_execution_that_outlives_the_first(weather):
    forecast = cached(weather.forecast)
    weather.open.clear()
    first, *others = await started(*(call(forecast, city="Oslo") for _ in range(3)))
    first.cancel()
    await asyncio.wait([first])
    weather.open.set()
    assert await asyncio.gather(*others) == ["sun in Oslo"] * 2
    assert weather.calls == ["Oslo"]


async def test_when_every_caller_leaves_no_task_stays(weather):
    forecast, before = cached(weather.forecast), asyncio.all_tasks()
    weather.open.clear()
    tasks = await started(call(forecast, city="Oslo"), call(forecast, city="Oslo"))
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert asyncio.all_tasks() == before
    weather.open.set()
    assert await call(forecast, city="Oslo") == "sun in Oslo"


async def test_an_error_is_shared_but_not_remembered(weather):
    forecast = cached(weather.forecast)
    for _ in range(2):
        calls = [call(forecast, city="nowhere") for _ in range(3)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert [str(error) for error in errors] == ["no such city"] * 3
    assert len(weather.calls) == 2


async def test_a_hung_execution_ends_at_the_tools_timeout(weather):
    weather.open.clear()
    with pytest.raises(TimeoutError):
        await call(cached(tool(weather.forecast, timeout=0.01)), city="Oslo")


@pytest.mark.parametrize("key", [None, lambda month, **_: month])
async def test_one_users_result_never_reaches_another(key):
    calls = []

    def balance(ctx: ToolContext[str], month: int) -> str:
        calls.append(ctx.deps)
        return f"{ctx.deps} has 5"

    found = cached(balance, key=key)
    for user, run in [("ada", "1"), ("ada", "1"), ("bo", "2"), ("cy", "1")]:
        assert await call(found, user=user, run=run, month=1) == f"{user} has 5"
    assert calls == ["ada", "bo", "cy"]


async def test_a_key_that_names_the_context_shares_between_runs():
    calls = []

    def balance(ctx: ToolContext[str], month):
        calls.append(ctx.deps)

    found = cached(Tool("balance", {}, balance), key=lambda ctx, month: (ctx.deps, month))
    for user, run in [("ada", "1"), ("ada", "2"), ("bo", "3")]:
        await call(found, user=user, run=run, month=1)
    assert calls == ["ada", "bo"]


async def test_arguments_that_only_look_alike_are_different_calls():
    @cached
    def show(value: int | bool | list[int] | None = None, token: SecretStr | None = None) -> str:
        return token.get_secret_value() if token else repr(value)

    assert [await call(show, value=v) for v in (1, True, [1])] == ["1", "True", "[1]"]
    assert [await call(show, token=t) for t in "ab"] == ["a", "b"]


def test_results_are_shared_between_loops_and_a_generator_is_kept_whole():
    calls = []

    @cached
    def count(n: int, /):
        calls.append(n)
        yield from range(n)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, call(count, n=2)).result() == [0, 1]
        assert pool.submit(asyncio.run, call(count, n=2)).result() == [0, 1]
    assert calls == [2]


def test_what_cannot_work_is_refused(weather):
    with pytest.raises(UsageError, match="above 0"):
        cached(weather.forecast, ttl=0)
    with pytest.raises(UsageError, match="may pause"):
        cached(Tool("ask", {}, weather.forecast, scoped=True))
