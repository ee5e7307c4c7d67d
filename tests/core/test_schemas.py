import json
from pathlib import Path

import jsonschema
import pytest
from pydantic import create_model
from support.scripts import MODES, made, sent

from ponder import Agent, Call, Limits, Tool, ToolError, UsageError, tool
from ponder.packs import ToolSearch
from ponder.testing import ScriptedModel

LIVE = Path(__file__).parents[2] / "../shared/data/bfcl/live_schemas.jsonl"
NUMBER = {"type": "integer"}


def taking(field, **root):
    return Tool("f", {"type": "object", "properties": {"x": field}, **root}, lambda **given: given)


def tree(leaf):
    node = {"type": "object", "properties": {"leaf": leaf, "next": {"$ref": "#/$defs/Node"}}}
    return {
        "type": "object",
        "properties": {"x": {"$ref": "#/$defs/Node"}},
        "$defs": {"Node": node},
    }


@pytest.mark.parametrize(
    ("field", "written", "taken"),
    [
        (NUMBER, "2", 2),
        (NUMBER, 2.0, 2),
        (NUMBER, "2.0", 2),
        ({"type": "string"}, 2, "2"),
        ({"type": "string"}, "[1]", "[1]"),
        ({"type": "boolean"}, "true", True),
        ({"type": ["string", "null"]}, None, None),
        ({"type": ["string", "integer"]}, "2", "2"),
        ({"type": "array", "items": NUMBER}, '["1", 2]', [1, 2]),
        ({"type": "array", "prefixItems": [NUMBER, {"type": "string"}]}, ["1", 2], [1, "2"]),
        ({"type": "object", "additionalProperties": NUMBER}, {"a": "1"}, {"a": 1}),
    ],
)
def test_the_schema_drives_each_conversion(field, written, taken):
    found = taking(field).validate({"x": written})["x"]
    assert (found, type(found)) == (taken, type(taken))


def test_conversion_follows_a_recursive_reference():
    deep = Tool("f", tree(NUMBER), dict).validate({"x": {"next": {"next": {"leaf": "3"}}}})
    assert deep == {"x": {"next": {"next": {"leaf": 3}}}}


def test_null_for_an_optional_field_leaves_it_out():
    assert taking(NUMBER).validate({"x": None}) == {}


@pytest.mark.parametrize("written", ["many", 2.5, "NaN", "[" * 500 + "]" * 500, True])
def test_what_does_not_fit_names_the_field(written):
    with pytest.raises(ToolError, match=r"x must be"):
        taking(NUMBER if len(str(written)) < 9 else {"type": "array"}).validate({"x": written})


@pytest.mark.parametrize(
    "field", [{"type": "dict"}, {"$ref": "#/$defs/Gone"}, {"$ref": "other.json"}, {"pattern": "("}]
)
def test_a_bad_schema_is_refused_where_the_tool_is_defined(field):
    with pytest.raises(UsageError, match="Tool f"):
        taking(field)


def test_references_are_inlined_and_a_field_may_be_called_title():
    inner = {"type": "object", "title": "Book", "properties": {"title": {"type": "string"}}}
    found = taking({"$ref": "#/definitions/Book"}, definitions={"Book": inner}).spec.parameters
    assert found["properties"]["x"] == {"type": "object", "properties": inner["properties"]}


@pytest.mark.timeout(20)
def test_models_that_share_parts_do_not_multiply():
    model = int
    for level in range(30):
        model = create_model(f"M{level}", left=(model | None, None), right=(model | None, None))

    def f(x): ...

    f.__annotations__["x"] = model
    assert len(json.dumps(tool(f).parameters)) < 200_000


@pytest.mark.timeout(20)
def test_definitions_that_all_refer_to_each_other_do_not_hang():
    links = {f"n{i}": {"$ref": f"#/$defs/N{i}"} for i in range(10)}
    parts = {f"N{i}": {"type": "object", "properties": links | {"v": NUMBER}} for i in range(10)}
    found = taking({"$ref": "#/$defs/N0"}, **{"$defs": parts})
    with pytest.raises(ToolError):
        found.validate({"x": {"n9": {"n3": {"n9": {"v": "many"}}}}})


async def test_two_tools_may_give_one_name_to_different_definitions():
    tools = [Tool("a", tree(NUMBER), dict), Tool("b", tree({"type": "boolean"}), dict)]
    model = ScriptedModel(["Done."], tool_calls="json")
    await Agent(model, tools=tools, engine="functions").run("Go")
    schema = model.requests[0].schema
    leaves = [part["properties"]["leaf"]["type"] for part in schema["$defs"].values()]
    assert sorted(leaves) == ["boolean", "integer"]
    jsonschema.Draft202012Validator.check_schema(schema)


async def test_a_prompt_shows_the_shape_of_maps_and_pairs():
    def f(counts: dict[str, int], point: tuple[float, str]): ...

    model = ScriptedModel(["Done."], tool_calls="text")
    await Agent(model, tools=[f]).run("Go")
    assert "counts: {string: integer}, point: [number, string]" in sent(model.requests[0])


def standard(schema):
    """The benchmark's type names as JSON Schema's."""
    names = {"dict": "object", "float": "number", "tuple": "array"}
    copy = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in copy:
        copy["type"] = names.get(copy["type"], copy["type"])
    if "properties" in copy:
        copy["properties"] = {name: standard(part) for name, part in copy["properties"].items()}
    return copy | {"items": standard(copy["items"])} if "items" in copy else copy


@pytest.fixture(scope="module")
def live_tools():
    if not LIVE.exists():
        pytest.skip("the BFCL schemas are not beside this checkout")
    functions = [json.loads(line)["function"] for line in LIVE.read_text().splitlines()]
    return [Tool(f["name"], standard(f["parameters"]), dict, f["description"]) for f in functions]


@pytest.mark.parametrize("mode", MODES)
async def test_every_schema_that_people_wrote_can_be_offered_and_called(live_tools, mode):
    assert len(live_tools) == 1746
    batches = []  # names repeat, and one agent's must not
    for each in live_tools:
        free = [batch for batch in batches if each.name not in batch]
        batches += [] if free else [{}]
        (free or batches[-1:])[0][each.name] = each
    for batch in batches:
        model = ScriptedModel([[Call(name) for name in batch], "Done."], tool_calls=mode)
        agent = Agent(model, tools=batch.values(), limits=Limits(calls_per_reply=None))
        outcome = await agent.use(ToolSearch(above=None)).run("Go")
        assert made(outcome) == [(name, {}) for name in batch]
        request = model.requests[0]
        if mode == "native":
            assert len({spec.name for spec in request.tools}) == len(batch)
        else:
            assert all(name in request.messages[0].content for name in batch)
        json.dumps([request.schema, [spec.parameters for spec in request.tools]])
