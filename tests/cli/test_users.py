import asyncio
import re
from pathlib import Path

import pytest

from ponder import Agent, Call
from ponder.testing import ScriptedModel

SHOP = ("--agent", "shop")


@pytest.fixture
def ask(ponder):
    return lambda *words: ponder("ask", *words, *SHOP, "--json").json


def listed(ponder, *words):
    return [run["run_id"] for run in ponder("runs", *words, "--json").json]


def test_each_user_has_their_own_threads_and_runs(ponder, ask):
    ada = ask("one", "--user", "ada", "--thread", "t")["run_id"]
    bob = ask("two", "--user", "bob", "--thread", "t")
    assert bob["output"] == "heard two"
    chat = ponder("chat", *SHOP, "--user", "ada", "--thread", "t", stdin="three\n")
    assert (chat.out, "--thread t --user ada" in chat.err) == ("heard one + three\n", True)
    assert listed(ponder, "--user", "ada", "--thread", "t")[1:] == [ada]
    assert listed(ponder, "threads", "--user", "bob") == [bob["run_id"]]
    assert len(listed(ponder, "threads")) == 2
    assert re.search(rf"{ada} .* shop +ada +t +one", ponder("runs").out)
    assert "user  ada" in ponder("show", ada, "--user", "ada").out


@pytest.mark.parametrize("command", ["show", "resume", "runs cancel", "runs delete", "runs export"])
def test_with_a_user_a_command_sees_no_other_run(ponder, ask, command):
    run = ask("refund 5", "--user", "ada")["run_id"]
    assert ponder(*command.split(), run, "--user", "bob").refused("of the user 'bob'")
    assert ponder("resume", run, "--approve", "all", "--user", "ada").out == "refunded 5\n"


def test_a_user_is_forgotten_only_on_purpose(ponder, ask, tmp_path):
    ada, bob = (ask("hello", "--user", user)["run_id"] for user in ("ada", "bob"))
    assert ponder("runs", "forget", "ada").refused("--yes")
    assert "Runs deleted: 1" in ponder("runs", "forget", "ada", "--yes").err
    assert listed(ponder) == [bob]
    assert not list(tmp_path.rglob(f"{ada}*"))
    assert "Runs deleted: 0" in ponder("runs", "prune", "--older-than", "0s", "--user", "ada").err


def test_files_are_attached_to_a_task_or_to_one_message(ponder, ask):
    Path("my notes.txt").write_text("Gate code 4711")
    done = ask("read", "--attach", "my notes.txt", "--attach", "staff.csv")
    assert "Gate code 4711" in done["output"]
    assert "Attached: my notes.txt, staff.csv" in ponder("show", done["run_id"]).out
    assert "4711" in ponder("show", done["run_id"], "--request", 1).out
    chat = ponder("chat", *SHOP, stdin="one\n/attach 'my notes.txt'\ntwo\nthree\n")
    assert [part.count("4711") for part in chat.out.split("heard")[1:]] == [0, 1, 1]
    assert ponder("ask", "read", "--attach", "gone.txt", *SHOP).refused("no file 'gone.txt'")
    Path("old.txt").write_bytes("café".encode("cp1252"))
    assert "café" in ponder("ask", "read", "--attach", "old.txt", *SHOP).out


@pytest.mark.slow
def test_a_wrong_file_does_not_end_a_chat_at_a_terminal(terminal):
    session = terminal("chat", *SHOP)
    session.answer(">", "/attach gone.txt")
    session.expect("no file 'gone.txt'")
    session.answer(">", "/exit")
    assert session.wait() == 0


def test_a_handoff_and_a_steering_message_are_shown(ponder, capsys):
    async def converse():
        async def hand_over(_):
            sent.append(asyncio.create_task(desk.run("In blue", thread="t", on_busy="steer")))
            while len(await desk.transcript("t")) < 2:
                await asyncio.sleep(0.005)
            return Call("transfer_to_billing")

        billing, sent = Agent(ScriptedModel(["Done."]), name="billing"), []
        desk = Agent(ScriptedModel([hand_over]), name="desk", handoffs=[billing], store="desk.db")
        outcome = await desk.run("Paint it", thread="t", verbose=True)
        await sent[0]
        await desk.store.close()
        return outcome.run_id

    run = asyncio.run(converse())
    for shown in (capsys.readouterr().err, ponder("show", run, "--store", "desk.db").out):
        assert "agent  billing: has the conversation" in shown
        assert "message  In blue" in shown
    assert re.search(
        r"desk > billing +t +Paint it \+ In blue", ponder("runs", "--store", "desk.db").out
    )
