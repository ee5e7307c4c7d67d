"""A model is told which skills there are, and reads one only when it asks."""

import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripts import MODES, errors, sent, steps

from ponder import Agent, Call, Policy, UsageError
from ponder.packs import Skills, ToolSearch
from ponder.testing import ScriptedModel

BODY = "# Refunds\n\nAsk for the café's receipt — always.\n\n---\n\nSee references/fees.md."
SKILL = f"---\nname: refunds\ndescription: Use when money must go back.\n---\n\n{BODY}\n"
LOAD = Call("load_skill", {"name": "refunds"})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "skills/refunds/references").mkdir(parents=True)
    (tmp_path / "skills/refunds/SKILL.md").write_text(SKILL, "utf-8")
    (tmp_path / "skills/refunds/references/fees.md").write_text("The fee is 3.")
    (tmp_path / "skills/README.md").write_text("Not a skill.")
    return tmp_path / "skills"


def read(path):
    return Call("read_skill_file", {"name": "refunds", "path": path})


async def play(pack, *calls, mode="native", **options):
    model = ScriptedModel([*calls, "Done."], tool_calls=mode)
    return await Agent(model, **options).use(pack).run("Go"), [*map(sent, model.requests)]


@pytest.mark.parametrize("mode", MODES)
async def test_each_part_is_shown_only_on_request(folder, mode):
    _, texts = await play(Skills(folder), LOAD, read("./references\\fees.md"), mode=mode)
    assert "- refunds: Use when money must go back." in texts[0]
    assert [BODY in text for text in texts] == [False, True, True]
    assert ["The fee is 3." in text for text in texts] == [False, False, True]
    assert "need them: references/fees.md" in texts[1]


async def test_a_specialist_and_a_script_have_the_skills(folder):
    script = Call("run_python", {"code": "print(load_skill('refunds'))"})
    specialist = Agent(name="billing", engine="code")
    _, texts = await play(Skills(folder), Call("transfer_to_billing"), script, handoffs=specialist)
    assert "- refunds: Use" in texts[1]
    assert BODY in texts[2]


async def test_the_tools_are_shown_among_many_and_the_list_is_not_if_they_are_denied(folder):
    model = ScriptedModel(["Done."])
    await Agent(model).use(Skills(folder, prefix="my"), ToolSearch(0)).run("Go")
    assert "my_load_skill" in {each.name for each in model.requests[0].tools}
    _, (text,) = await play(Skills(folder), policy=Policy(deny=["load_skill"]))
    assert "refunds" not in text


async def test_nothing_is_read_but_the_skills_own_text_files(folder, tmp_path):
    skill, outside = folder / "refunds", tmp_path / "private.txt"
    for file in outside, skill / ".env":
        file.write_text("PRIVATE")
    (skill / "link").symlink_to(outside)
    (skill / "up").symlink_to(tmp_path)
    (skill / "loop").symlink_to(skill / "loop")
    (skill / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    (skill / "big.txt").write_text("x" * 1_000_001)
    os.mkfifo(skill / "pipe")
    paths = ["../../private.txt", str(outside), "link", "up/private.txt", ".env", "loop", "pipe"]
    paths += ["references", "", "a\0", "x" * 5000]
    calls = [*map(read, paths), read("logo.png"), read("big.txt"), LOAD]
    outcome, texts = await play(Skills(folder), *calls)
    *missing, binary, big, _ = errors(outcome)
    assert all("has no file" in error for error in missing)
    assert ("is not text" in binary, "larger than" in big) == (True, True)
    assert "PRIVATE" not in texts[-1]
    assert texts[-1].endswith("them: big.txt, logo.png, references/fees.md")


@pytest.mark.parametrize(
    "data",
    [
        *(SKILL.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")),
        *(SKILL.replace("\n", end).encode() for end in ("\r\n", "\r")),
        SKILL.replace(": ", ":\xa0").encode(),
        f"\n{SKILL}".replace("---\nname", "---  \nname").encode(),
        SKILL.replace("description: Use when", "tags: [a]\ndescription: >\n  Use when\n ").encode(),
    ],
)
async def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "skill.md").write_bytes(data)
    outcome, texts = await play(Skills(tmp_path), LOAD)
    assert "- refunds: Use when money must go back." in texts[0]
    assert steps(outcome, "tool_result")[0].result == BODY


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "must start with YAML"),
        ("---\nname: a\ndescription: b\n", "must start with YAML"),
        ("---\nname: a\ndescription: Use: now\n---", "(?s)invalid YAML.*line 3"),
        ("---\nname: " + "[" * 600 + "\n---", "invalid YAML"),
        ("---\n- a\n---", "needs a name"),
        ("---\nname: a\ndescription: [b]\n---", "needs a description"),
        (f"---\nname: {'a' * 65}\ndescription: b\n---", "1 to 64"),
    ],
    ids=range(7),
)
def test_a_broken_skill_is_refused_with_its_path_and_the_cause(tmp_path, text, why):
    (tmp_path / "SKILL.md").write_text(text)
    with pytest.raises(UsageError, match=why) as raised:
        Skills(tmp_path)
    assert str(tmp_path) in str(raised.value)


def test_a_wrong_folder_is_refused(folder, tmp_path):
    with pytest.raises(UsageError, match="can't be read"):
        Skills(tmp_path / "missing")
    with pytest.raises(UsageError, match=r"no SKILL\.md"):
        Skills(tmp_path)
    (tmp_path / "SKILL.md").write_text(SKILL, "utf-8")
    with pytest.raises(UsageError, match="Two skills"):
        Skills(folder, tmp_path)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(" -:#'\"[{&*|>!\néa1", min_size=1).filter(str.strip))
def test_any_quoted_description_is_read_and_any_other_is_read_or_refused(tmp_path_factory, text):
    file = tmp_path_factory.mktemp("skill") / "SKILL.md"
    file.write_text(f"---\nname: no\ndescription: {json.dumps(text)}\n---\nBody")
    model = ScriptedModel(["Done."])
    Agent(model).use(Skills(file.parent)).run_sync("Go")
    assert f"- no: {' '.join(text.split())}" in sent(model.requests[0])
    file.write_text(f"---\nname: no\ndescription: {text}\n---\nBody", "utf-8")
    with suppress(UsageError):
        Skills(file.parent)
