import json

import pytest
from support.wire import Reply, error

from ponder import Call

A1, B2 = (Call("stock", {"sku": sku}, sku) for sku in ("A1", "B2"))


def findings(ponder, wire):
    result = ponder("doctor", "m", "--base-url", wire.url, "--json")
    found = json.loads(result.out)["findings"]
    return result.status, {each["check"]: each["result"] for each in found}


def test_it_says_what_works_and_what_the_model_lacks(ponder, wire):
    wire.script(Reply("Hello."), Reply("One, two."), Reply(calls=[A1]), Reply("41"))
    wire.script(Reply(calls=[A1, B2]), Reply("41 and 58"), Reply('{"total": 5}'))
    wire.script(error(400, "This model does not take images."))
    works = dict.fromkeys(["key", "streaming", "tools", "parallel calls", "typed output"], "ok")
    assert findings(ponder, wire) == (0, works | {"images": "no", "context": "no"})


def test_a_model_that_ignores_its_tools_fails(ponder, wire):
    wire.script(Reply("Hello."), Reply("One, two."), Reply("Perhaps 3."), Reply("Perhaps 3."))
    wire.script(Reply('{"total": 5}'), Reply("Blue."))
    status, found = findings(ponder, wire)
    assert (status, found["tools"], found["parallel calls"]) == (1, "failed", "no")
    assert found["images"] == "ok"


def test_a_refused_key_costs_one_request(ponder, wire):
    wire.script(error(401, "Incorrect API key"))
    result = ponder("doctor", "m", "--base-url", wire.url)
    assert (result.status, result.out.count("skipped"), len(wire.requests)) == (1, 6, 1)
    assert "Incorrect API key" in result.out


@pytest.mark.parametrize("name", ["mistral", "mistral:7b", "mistral:latest"])
def test_a_servers_model_may_have_a_providers_name(ponder, wire, monkeypatch, name):
    monkeypatch.setenv("MISTRAL_API_KEY", "for-mistral-only")
    monkeypatch.setenv("PONDER_API_KEY", "for-this-server")
    wire.script(error(401))
    ponder("doctor", name, "--base-url", wire.url)
    [seen] = wire.requests
    assert (seen.body["model"], seen.headers["authorization"]) == (name, "Bearer for-this-server")


def test_an_outage_is_not_taken_for_a_missing_feature(ponder, wire):
    wire.script(Reply("Hello."), Reply("One, two."), Reply("41"), Reply("Perhaps 3."))
    wire.script(Reply('{"total": 5}'), *[error(503, "Overloaded.")] * 3)
    result = ponder("doctor", "m", "--base-url", wire.url, "--json")
    found = {each["check"]: each for each in result.json["findings"]}
    assert (result.status, found["images"]["result"]) == (1, "failed")
    assert found["parallel calls"]["detail"] == "it called no tool"
