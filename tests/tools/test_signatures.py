from __future__ import annotations

import functools
import json
import socket
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, Field
from support.scripts import errors

from ponder import Agent, Call, Tool, ToolContext, ToolError, UsageError, tool
from ponder.testing import ScriptedModel

if TYPE_CHECKING:
    from sqlite3 import Connection


class Size(Enum):
    BIG = "big"


class Row(BaseModel):
    n: int


class Node(BaseModel):
    children: list[Node] = []


Context = ToolContext[str]


async def called(function, deps=None, /, **arguments):
    """The result of a model's call."""
    made = tool(function)
    model = ScriptedModel([Call(made.name, arguments), "Done."])
    outcome = await Agent(model, tools=[made]).run("Go", deps=deps)
    assert errors(outcome) == [None]
    return outcome.results(made.name)[0]


async def test_parameters_come_from_the_signature_and_arrive_in_their_own_types():
    def f(title: str, size: Size | None = None, rows: list[Row] = ()):
        return [title, size is Size.BIG, rows == [Row(n=1)]]

    schema = tool(f).parameters
    assert (list(schema["properties"]), schema["required"]) == (
        ["title", "size", "rows"],
        ["title"],
    )
    assert "$ref" not in str(schema)
    assert await called(f, title="t", size="big", rows=[{"n": "1"}]) == ["t", True, True]


async def test_a_recursive_model_is_a_parameter_like_any_other():
    def depth(node: Node) -> int:
        return 1 + max(map(depth, node.children), default=0)

    assert await called(depth, node={"children": [{"children": [{}]}]}) == 3


def takes_a_socket(conn: socket.socket): ...
def takes_a_function(conn: Callable[[], int]): ...
def takes_the_unknown(conn: Connection): ...
def takes_a_slip(conn: socket.sockett): ...
def takes_many(*conn: int): ...


@pytest.mark.parametrize(
    "function", [takes_a_socket, takes_a_function, takes_the_unknown, takes_a_slip, takes_many]
)
def test_what_a_model_cannot_write_is_refused_at_once(function):
    with pytest.raises(UsageError, match=rf"{function.__name__}.*(`conn|\*args)"):
        tool(function)


@pytest.mark.parametrize(
    "define",
    [
        lambda: tool("name"),
        lambda: tool(lambda: 1),
        lambda: tool(max),
        lambda: Tool("f", None, max),
    ],
)
def test_what_cannot_be_a_tool_is_a_usage_error(define):
    with pytest.raises(UsageError):
        define()


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    sku: The\n        code.\n\nReturns:\n    A count.",
        "Find it.\nArgs:\n    sku (str): The code.\nReturns:\n    A count.",
        "Find it.\nParameters:\n    sku: The code.",
        "Find it.\n\nParameters\n----------\nsku : str\n    The code.",
        "Find it.\n\n:param sku: The code.\n:returns: A count.",
        "\nArgs:\n    sku: The code.",
        ":param sku: The code.",
    ],
)
def test_descriptions_come_from_any_style_of_docstring(docstring):
    def f(sku: str): ...

    f.__doc__ = docstring
    assert tool(f).description == ("Find it." if "Find" in docstring else "")
    assert tool(f).parameters["properties"]["sku"]["description"] == "The code."


def test_descriptions_and_bounds_come_from_annotations():
    def f(
        a: Annotated[int, "First."],
        b: Annotated[int, Field(description="Second.")],
        c: int = Field(3, description="Third.", le=5),
    ): ...

    fields = tool(f).parameters["properties"]
    assert [fields[name]["description"] for name in "abc"] == ["First.", "Second.", "Third."]
    assert tool(f).validate({"a": 1, "b": 2}) == {"a": 1, "b": 2, "c": 3}
    with pytest.raises(ToolError, match="c: "):
        tool(f).validate({"a": 1, "b": 2, "c": 6})


def plain(ctx: ToolContext):
    return ctx.deps


def aliased(ctx: Context):
    return ctx.deps


def optional(ctx: Annotated[ToolContext[str] | None, "x"] = None):
    return ctx.deps


def for_checkers(ctx: ToolContext[Connection], /):
    return ctx.deps


@pytest.mark.parametrize("function", [plain, aliased, optional, for_checkers])
async def test_the_context_is_never_the_models_to_write(function):
    assert tool(function).parameters["properties"] == {}
    assert await called(function, "shop") == "shop"


async def test_a_parameter_may_have_any_name():
    def f(schema: int, /, json: int, _private: int, model_config: int, **more):
        return [schema, json, _private, model_config, more]

    given = {"schema": 1, "json": 2, "_private": 3, "model_config": 4, "other": 5}
    assert await called(f, **given) == [1, 2, 3, 4, {"other": 5}]


def test_an_argument_that_a_partial_fixed_stays_fixed():
    def search(tenant: str, query: str, **filters): ...

    fixed = tool(functools.partial(search, tenant="a"))
    assert list(fixed.parameters["properties"]) == ["query"]
    with pytest.raises(ToolError, match="tenant"):
        fixed.validate({"query": "q", "tenant": "b"})


@pytest.mark.parametrize("amount", ["NaN", float("nan"), "inf"])
def test_an_amount_that_no_predicate_could_judge_is_refused(amount):
    def refund(amount: float): ...

    with pytest.raises(ToolError, match="amount"):
        tool(refund).validate({"amount": amount})


class Shop:
    def __init__(self, units):
        self.units = units

    @tool(category="stock")
    def count(self, extra: int) -> int:
        return self.units + extra

    async def __call__(self, row: Row) -> int:
        """Add a row."""
        return self.units + row.n


async def test_a_method_may_be_a_tool():
    assert list(Shop(1).count.parameters["properties"]) == ["extra"]
    assert Shop(1).count.category == "stock"
    assert (Shop(1).count(1), await called(Shop(5).count, extra=2)) == (2, 7)
    with pytest.raises(UsageError, match="instance"):
        Agent(tools=[Shop.count])


async def test_a_callable_object_may_be_a_tool():
    assert (tool(Shop(1)).name, tool(Shop(1)).description) == ("Shop", "Add a row.")
    assert await called(Shop(1), row={"n": 2}) == 3


async def test_a_result_has_the_type_of_its_annotation():
    def row() -> Row:
        return Row(n=1)

    def prices() -> Iterable[Decimal]:
        return [Decimal("1.10")]

    def unresolved() -> Connection:
        return {"a": (1,)}

    assert await called(row) == Row(n=1)
    assert await called(prices) == [Decimal("1.10")]
    assert await called(unresolved) == {"a": [1]}


@pytest.mark.parametrize("kind", [str, int, float, bool])
def test_a_plain_parameter_is_read_as_an_annotated_one_is(kind):
    def made(hint):
        def f(x, size: int = 3, label: str = None):  # noqa: RUF013
            """Do it.

            Args:
                x: The value.
                size: How many.
            """

        f.__annotations__["x"] = hint
        return tool(f)

    def verdict(each, arguments):
        try:
            return repr(each.validate(arguments))
        except ToolError as error:
            return str(error)

    plain, annotated = made(kind), made(Annotated[kind, ()])
    assert json.dumps(plain.parameters) == json.dumps(annotated.parameters)
    values = [None, True, 1, 2.5, "2", "a", "nan", float("inf"), [1], Decimal("1.5"), Size.BIG]
    for arguments in [{}, {"x": 1, "y": 2}, *({"x": each, "size": None} for each in values)]:
        assert verdict(plain, arguments) == verdict(annotated, arguments)


def test_worded_must_name_a_parameter():
    with pytest.raises(UsageError, match="no parameter 'tilte'"):
        tool(lambda title: title, name="note", worded=("tilte",))
