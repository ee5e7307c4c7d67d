"""What needs a person at a terminal, and `ponder chat` without one."""

import re

import pytest

pytestmark = pytest.mark.slow


def test_resume_asks_about_each_pause(ponder, terminal, ledger):
    run = ponder("ask", "refund 1, refund 2, refund 3, refund 4, colour", "--agent", "shop").run
    screen = terminal("resume", run)
    screen.answer("[l]ater?", "")  # decides nothing
    screen.answer("[l]ater?", "a")
    screen.answer("[l]ater?", "r")
    screen.answer("Why?", "Too much")
    screen.answer("[l]ater?", "s")
    screen.answer("result to give for refund:", "paid by hand")
    screen.answer("[l]ater?", "l")
    screen.answer("/later:", "2")
    assert (screen.wait(), ledger()) == (3, ["refund 1"])
    answer = ponder("resume", run, "--approve", "all").out
    assert re.fullmatch(r"refunded 1 .*Too much.*paid by hand.*refunded 4 \| blue\n", answer, re.S)
    assert "approve by tester" in ponder("show", run).out


def test_a_refused_edit_is_asked_for_again(ponder, terminal, ledger):
    screen = terminal("resume", ponder("ask", "refund 9", "--agent", "shop").run)
    for amount in ("lots", "4"):
        screen.answer("[l]ater?", "e")
        screen.answer("amount [9]:", amount)
        screen.answer("note []:", "007")
    assert (screen.wait(), ledger()) == (0, ["refund 4 007"])
    assert "stays open" in screen.text


def test_a_wait_and_then_a_review(ponder, terminal):
    screen = terminal("resume", ponder("ask", "Write", "--agent", "shop:editor").run)
    screen.answer("[g]o on now", "g")
    screen.answer("[l]ater?", "e")
    screen.answer("Your version:", "Shorter")
    screen.expect("Shorter\nShorter\nok")
    assert screen.wait() == 0


def test_a_call_with_an_unknown_outcome_can_be_tried_again(ponder, terminal, ledger):
    terminal("ask", "ship", "--agent", "shop").wait()
    screen = terminal("resume", ponder("runs", "--json").json[0]["run_id"])
    screen.answer("[t]ry again", "t")
    assert (screen.wait(), ledger()) == (0, ["ship", "ship"])


def test_no_input_asks_nothing_and_shows_hostile_text_harmlessly(ponder, terminal):
    screen = terminal("resume", ponder("ask", "hostile", "--agent", "shop").run, "--no-input")
    assert screen.wait() == 3
    assert "[bold red]x[/nope]" in screen.text
    assert not re.search(b"\x1b]|\x07|\x1b\\[2J|\xc2\x9b", screen.raw)


def test_ctrl_c_says_how_to_resume(ponder, terminal):
    screen = terminal("ask", "think", "--agent", "shop")
    screen.answer("thinking hard", "\x03")
    assert screen.wait() == 130
    assert "Traceback" not in screen.text
    run = re.search(r"ponder resume (\w+)", screen.text)[1]
    assert ponder("resume", run).status == 0


def test_ctrl_c_at_a_prompt_decides_nothing(ponder, terminal, ledger):
    run = ponder("ask", "refund 5", "--agent", "shop").run
    screen = terminal("resume", run)
    screen.answer("[l]ater?", "\x03")
    assert (screen.wait(), ledger()) == (130, [])
    assert f"ponder resume {run}" in screen.text


def test_chat_takes_up_a_waiting_thread_and_handles_pauses_as_they_come(ponder, terminal, ledger):
    ponder("ask", "colour", "--agent", "shop", "--thread", "t")
    screen = terminal("chat", "--agent", "shop", "--thread", "t", "--by", "ops")
    screen.answer("/later:", "green")
    screen.answer("\n> ", "think")
    screen.answer("thinking hard", "\x03")
    screen.answer("\n> ", "refund 5")
    screen.answer("[l]ater?", "a")
    screen.answer("\n> ", "bye")
    screen.expect("heard colour + ")
    screen.answer("\n> ", "\x04")
    assert (screen.wait(), ledger()) == (0, ["think", "refund 5"])
    assert "approve by ops" in ponder("show", ponder("runs", "--json").json[1]["run_id"]).out


def test_chat_reads_a_script_and_names_its_thread(ponder):
    first = ponder("chat", "--agent", "shop", stdin="one\n\ntwo\n/exit\nunread\n")
    assert (first.status, first.out) == (0, "heard one\nheard one + two\n")
    thread = re.search(r"--thread ([\w-]+)", first.err)[1]
    again = ponder("chat", "--agent", "shop", "--thread", thread, stdin="three")
    assert again.out == "heard one + two + three\n"


def test_a_scripts_next_line_is_not_taken_for_an_approval(ponder, ledger):
    assert (ponder("chat", "--agent", "shop", stdin="refund 5\napprove\n").status, ledger()) == (
        3,
        [],
    )
