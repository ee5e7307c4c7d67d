"""The ready-made tools under the rule that a run makes the same side effect only once."""

from ponder import Agent, Call
from ponder.testing import ScriptedModel
from ponder.toolkits import (
    CSVToolkit,
    DateToolkit,
    FileToolkit,
    SQLToolkit,
    WebToolkit,
    calculator,
    html_to_text,
    json_query,
)


def write(text, **more):
    return Call("file_write", {"path": "a.txt", "text": text, **more})


def test_every_tool_that_only_reads_is_repeatable(tmp_path):
    toolkits = [DateToolkit(), WebToolkit(), FileToolkit(tmp_path), CSVToolkit(root=tmp_path)]
    toolkits += [SQLToolkit(lambda sql: [])]
    tools = [calculator, html_to_text, json_query, *(t for each in toolkits for t in each.tools)]
    assert [each.name for each in tools if not each.repeatable] == ["file_write", "file_edit"]


async def test_a_file_can_be_put_back_as_it_was(tmp_path):
    model = ScriptedModel([write("A"), write("B"), write("A"), "Restored."])
    outcome = await Agent(model, tools=[FileToolkit(tmp_path, approval=False)]).run("Go")
    assert (outcome.status, (tmp_path / "a.txt").read_text()) == ("ok", "A")


async def test_the_same_text_is_appended_once(tmp_path):
    model = ScriptedModel([write("A", append=True), write("A", append=True), "Added."])
    await Agent(model, tools=[FileToolkit(tmp_path, approval=False)]).run("Go")
    assert (tmp_path / "a.txt").read_text() == "A"
