"""An unexpected exception tells the model what helps it, and no secret."""

import pytest
from pydantic import BaseModel
from support.desks import DESKS, Desk, everything
from support.scripts import errors

from ponder import Agent, Call, ModelError, StoreError, tool
from ponder.testing import ScriptedModel

SECRET = "hunter2"
KEY = "a1B2c3D4e5F6g7H8i9J0k1L2"
MESSAGES = [
    f"could not connect to postgresql://app:{SECRET}@db/shop",
    f"redis://:{SECRET}@cache:6379/0 is down",
    f"amqp://app:p@ss/{SECRET}@broker",
    f"https://{KEY}@git.example/repo",
    f"GET https://api.example/v1?key={SECRET}&q=1 failed",
    f"https://blob.example/a?sv=1&sig={SECRET}",
    f"https://s3.example/a?X-Amz-Signature={SECRET}",
    f"host=db user=app password={SECRET} dbname=shop",
    f"Server=db;Uid=app;Pwd={SECRET};",
    f"password = '{SECRET} and more'",
    f"AccountKey={SECRET}==;Endpoint=x",
    f"AWS_SECRET_ACCESS_KEY={SECRET}",
    f"GITHUB_TOKEN={SECRET}",
    f"Authorization: Bearer {SECRET}",
    f"Authorization: Basic {SECRET}==",
    f"Authorization: Token {SECRET}",
    f"Cookie: theme=dark; sid={SECRET}",
    f"X-Api-Key: {SECRET}",
    f"Incorrect API key provided: {SECRET}",
    repr({"authorization": f"Bearer {SECRET}", "x-api-key": SECRET, "token": SECRET}),
    f'{{"client_secret": "{SECRET}", "refresh_token":"{SECRET}"}}',
    f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    *(f"bad {prefix}{KEY}" for prefix in ("sk-", "sk_live_", "ghp_", "xoxb-", "hf_", "eyJ")),
]
HARMLESS = [
    "unexpected token: )",
    "duplicate key: orders",
    "unknown sort key=name",
    "the row violates pk_customer_orders",
    "no plan is called basic monthly",
    "sk-learning and hf_dataset_name are unknown",
    "max_tokens=5 is too few",
    "the password must have 8 characters",
    "ada@example.com has no order 2024-05-15",
    "reservation ZFA04Y of mia_li_3668 has no flight HAT136",
    "column total_revenue_2024_adjusted is missing",
]


async def fail(error):
    """What the model is told of an exception, and what the trace has."""

    def broken():
        raise error

    model = ScriptedModel([Call("broken"), "Done."])
    (traced,) = errors(await Agent(model, tools=[broken]).run("Go"))
    return model.requests[-1].messages[-1].content, traced


@pytest.mark.parametrize("message", MESSAGES)
async def test_a_secret_reaches_neither_the_model_nor_the_trace(message):
    told, traced = await fail(ValueError(message))
    assert [text for text in (told, traced) if SECRET in text or KEY in text] == []
    assert "***" in told


@pytest.mark.parametrize(
    "message",
    [
        f"bad URL https://hooks.example/services/T1/B2/{SECRET}",
        f"Invalid header value b'{SECRET}\\n'",
        f"{KEY} was not accepted",
    ],
)
async def test_what_may_be_a_secret_is_kept_from_the_model_alone(message):
    told, traced = await fail(ValueError(message))
    assert (SECRET in told, KEY in told, traced) == (False, False, f"ValueError: {message}")


async def test_a_failed_validation_names_the_field_without_its_input():
    class Settings(BaseModel):
        port: int

    with pytest.raises(ValueError, match="port") as raised:
        Settings(port=SECRET)
    told, _ = await fail(raised.value)
    assert ("port" in told, SECRET in told) == (True, False)


@pytest.mark.parametrize("kind", [RuntimeError, OSError, AssertionError, ModelError, StoreError])
async def test_of_any_other_exception_the_model_gets_only_the_type(kind):
    told, traced = await fail(kind("the vault opens with swordfish"))
    assert told == f"Error: {kind.__name__} (the details are in the trace)"
    assert traced.endswith("swordfish")


@pytest.mark.parametrize("message", HARMLESS)
async def test_a_useful_message_is_left_as_it_is(message):
    assert await fail(ValueError(message)) == (
        f"Error: ValueError: {message}",
        f"ValueError: {message}",
    )


async def test_a_url_with_a_port_is_not_taken_for_a_password():
    message = "404 from http://crm:8080/users/ada@example.com"
    assert (await fail(OSError(message)))[1] == f"OSError: {message}"


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", ["://:", "://a", "key=", "bearer ", "1a", "a", "sk-", "pwd='"])
async def test_a_huge_message_is_cut_short(unit):
    told, traced = await fail(ValueError((unit * 2400)[:9000] + " word" * 1_000_000))
    assert max(len(told), len(traced)) < 20_000


async def test_an_exception_that_can_not_be_printed_is_named():
    class Odd(ValueError):
        def __str__(self):
            raise TypeError

    assert await fail(Odd()) == ("Error: Odd", "Odd")


@pytest.mark.parametrize("kind", DESKS)
async def test_no_engine_passes_the_details_on(kind):
    @tool
    def refund(order: int):
        raise ConnectionError("the vault opens with swordfish")

    desk = Desk(kind)
    desk.refund = refund
    agent = desk.agent()
    first = await agent.run("Please refund order 7.", thread="t")
    await agent.run("Hello.", thread="t")
    assert "ConnectionError: the vault opens with swordfish" in errors(first)
    assert "swordfish" not in "".join(map(everything, desk.requests))
