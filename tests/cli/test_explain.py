def test_it_prints_a_diagram_and_calls_no_model(ponder, wire):
    shown = ponder("explain", "--engine", "reflect", *wire.options)
    assert (shown.status, shown.err, wire.requests) == (0, "", [])
    assert shown.out.splitlines()[:3] == ["flowchart TD", '    n0["draft"]', '    n1["critique"]']


def test_the_json_of_a_users_agent_is_clean_and_the_same_each_time(ponder, ledger):
    first, second = (ponder("explain", "--agent", "shop:agent", "--json") for _ in range(2))
    assert (first.status, first.out, ledger()) == (0, second.out, [])
    assert (first.json["agent"], [step["id"] for step in first.json["steps"]]) == (
        "shop",
        ["react"],
    )
    assert {"name": "refund", "approval": True, "repeatable": False} in first.json["tools"]


def test_it_needs_no_model(ponder):
    assert ponder("explain", "--agent", "shop:modelless", "--json").json["agent"] == "modelless"


def test_an_unknown_engine_is_refused(ponder):
    assert ponder("explain", "--engine", "raect").refused("react")
