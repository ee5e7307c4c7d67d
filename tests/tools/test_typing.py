import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
from typing import Any, assert_type
from pydantic import BaseModel
from ponder import Agent, Outcome, Policy, Run, Tool, ToolContext, tool
from ponder.engines import ReAct

class Total(BaseModel):
    total: int

@tool
def add(a: int, b: int = 0) -> int:
    return a + b

@tool(approval=lambda amount, **_: amount > 50)
async def refund(ctx: ToolContext[Total], amount: int) -> str:
    assert_type(ctx.deps, Total)
    return "done"

async def mine(run: Run) -> str:
    return run.task

tools: list[Tool] = [add, refund]
typed = Agent("local", tools=[add, refund, tools], output=Total, policy=Policy(deny=[add]))
assert_type(add(1), int)
assert_type(typed, Agent[Total])
assert_type(typed.run_sync("Go", thread="t"), Outcome[Total])
assert_type(typed.resume_sync("id").output, Total | None)
assert_type(Agent("local", engine=ReAct()).run_sync("Go").output, str | None)
assert_type(Agent("local", engine=mine, output=list[int]).run_sync("Go").output, list[int] | None)

async def main() -> None:
    assert_type((await typed.run("Go")).raise_for_status().output, Total | None)
    async for event in typed.stream("Go"):
        if isinstance(event, Outcome):
            assert_type(event.output, Total | None)

# Strict mode reports an ignore that is not needed, so each of these must be an error.
add("1")  # type: ignore[arg-type]
typed.run_sync("Go", thred="t")  # type: ignore[call-arg]
typed.run_sync(3)  # type: ignore[arg-type]
tool(add, timeout="long")  # type: ignore[call-overload]
"""


def test_a_users_program_type_checks():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", PROGRAM]
    command += ["--config-file=", "--cache-dir", str(root / ".mypy_cache/user")]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=root)
    assert checked.returncode == 0, checked.stdout + checked.stderr
