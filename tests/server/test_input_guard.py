from ponder import Agent
from ponder.packs import Guard
from ponder.testing import ScriptedModel


def test_input_is_checked_with_the_servers_deps_before_it_is_stored(serve, tmp_path):
    def mask(ctx, text):
        if "outage" in text:
            raise ConnectionError(text)
        return text.replace(ctx.deps, "***")

    agent = Agent(ScriptedModel(["Noted."]), store=tmp_path / "runs.db").use(Guard(input=mask))
    api = serve(agent, deps="s3cret")
    assert api.start("It is s3cret")["output"] == "Noted."
    refused = api.post("runs", json={"task": "An outage, s3cret"})
    assert refused.status_code == 500
    assert "s3cret" not in refused.text
    assert [run["task"] for run in api.read("runs")["runs"]] == ["It is ***"]
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.glob("runs.db*"))
