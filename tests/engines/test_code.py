from decimal import Decimal
from uuid import UUID

import pytest

from ponder import Agent, Approve, Call, Policy, Reject, tool
from ponder.engines import CodeAct, Stage
from ponder.testing import ScriptedModel


def price(sku: str, count: int = 1) -> Decimal:
    """The price of an item."""
    return Decimal("1.10") * count


def script(code):
    return Call("run_python", {"code": code})


async def printed(code, tools=(price,), agent=None, **options):
    model = ScriptedModel([script(code), "ok"])
    outcome = await Agent(model, tools=tools, engine=CodeAct(**options), **agent or {}).run("Go")
    assert outcome.output == "ok"
    return model.requests[1].messages[-1].content


async def test_a_script_calls_tools_as_functions_and_they_are_in_the_trace():
    model = ScriptedModel([script("print(sum(price(s, 2) for s in 'ab'))\nprice(sku='c')"), "ok"])
    outcome = await Agent(model, tools=[price], engine="code").run("Go")
    assert "price(sku: string, count?: integer): The price" in model.requests[0].messages[0].content
    assert [tool.name for tool in model.requests[0].tools] == ["run_python"]
    assert outcome.results("run_python") == ["4.40\n1.10"]
    assert outcome.results("price") == [Decimal("2.20"), Decimal("2.20"), Decimal("1.10")]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("```python\nprint(1 + 1)\n```", "2"),
        ("x = 1\ntotal = x + 41\n", "42"),
        ("x = [1]\nx.append(2)", "printed nothing"),
        ("x = 1; total = x + 41", "printed nothing"),
        ("x = dict(\ny = 1)", "printed nothing"),
        ("x = '''\ny = 1'''", "printed nothing"),
        ("print('before')\n1 / 0", "before"),
        ("x = (", "SyntaxError"),
        ("look = price\nlook('a')", "1.10"),
        ("price('a', 'many')", "Invalid arguments"),
        ("price('a', 1, 2)", "takes 2 arguments"),
        ("price('a', sku='b')", "'sku' twice"),
        ("prise('a')", "The tools are: price"),
        ("try:\n    price()\nexcept RuntimeError:\n    print('caught')", "caught"),
        ("import socket", "ModuleNotFoundError"),
        ("import subprocess", "ModuleNotFoundError"),
    ],
)
async def test_what_the_model_reads_back(code, expected):
    assert expected in await printed(code)


async def test_a_script_cannot_read_or_write_files(tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("private")
    assert "PermissionError" in await printed(f"print(open({str(note)!r}).read())")
    assert "PermissionError" in await printed(f"open({str(note)!r}, 'w').write('x')")
    assert note.read_text() == "private"


async def test_time_memory_and_calls_are_limited():
    assert "TimeoutError" in await printed("while True: pass", timeout=0.05)
    hungry = "len('a' * 20_000_000)"
    assert await printed(hungry) == "20000000"
    assert "MemoryError" in await printed(hungry, max_memory=10_000_000)
    assert "too many tool calls" in await printed("[price(s) for s in 'abc']", max_calls=2)


async def test_awkward_names_and_values_reach_the_script():
    tools = [tool(lambda: UUID(int=1), name="ids.next"), tool(lambda: 7, name="sum")]
    assert await printed("print(ids_next()[-2:], sum_(), sum([1]))", tools) == "01 7 1"


async def test_the_policy_holds_inside_a_script():
    denied = await printed("price('a')", agent={"policy": Policy(deny=["price"])})
    assert "is not allowed" in denied
    assert await printed("price('a')", agent={"policy": Policy(allow=["price"])}) == "1.10"


@pytest.mark.parametrize(("answer", "count"), [(Approve(), 3), (Reject(), 1)])
async def test_a_pause_in_the_middle_of_a_script_resumes(answer, count):
    paid = []

    @tool(approval=lambda amount, **_: amount > 50)
    def pay(amount: int, note: str) -> str:
        paid.append(note)
        return "paid"

    code = (
        "import random, datetime\n"
        "note = f'{random.random()} {datetime.datetime.now()}'\n"
        "for amount in (5, 90, 7):\n"
        "    pay(amount, note)"
    )
    agent = Agent(ScriptedModel([script(code), "ok"]), tools=[pay], engine="code")
    paused = await agent.run("Go")
    assert (paused.pauses[0].arguments["amount"], len(paid)) == (90, 1)
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    assert (outcome.status, paid) == ("ok", paid[:1] * count)


async def test_steps_are_bounded_and_the_stage_can_be_replaced():
    model = ScriptedModel([script("1"), "So far: 1"])
    engine = CodeAct(max_steps=1, coder=Stage(name="hack", prompt="Use $functions", model=model))
    outcome = await Agent(tools=[price], engine=engine).run("Go")
    assert (outcome.stop_reason, outcome.output) == ("max_steps", "So far: 1")
    assert outcome.model_calls[0].stage == "hack"
    assert model.requests[0].messages[0].content.startswith("Use - price(")


async def test_a_set_has_the_same_order_in_every_process():
    def letters() -> set[str]:
        return set("hgfedcba")

    assert await printed("''.join(letters())", [letters]) == "abcdefgh"


async def test_bytes_reach_a_tool_unchanged():
    def size(data: bytes) -> int:
        return len(data)

    assert await printed("size(b'abc')", [size]) == "3"


async def test_no_tool_hides_another_whose_name_is_spelt_alike():
    tools = [tool(lambda: 1, name="a.b"), tool(lambda: 2, name="a_b")]
    assert await printed("print(a_b_(), a_b())", tools) == "1 2"


async def test_the_script_tools_description_can_be_replaced():
    model = ScriptedModel(["ok"])
    await Agent(model, engine=CodeAct(description="Compute.")).run("Go")
    assert model.requests[0].tools[0].description == "Compute."
