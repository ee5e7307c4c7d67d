import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import UsageError
from ponder.evals import Case, read_cases

CASES = [Case("Où est Zoë, à présent?", "Café", id="a"), Case("Two\nlines", "007", id="b")]
TABLE = 'id,question,answer\na,"Où est Zoë, à présent?",Café\nb,"Two\nlines",007\n'
OBJECTS = [{"id": case.id, "task": case.task, "expected": case.expected} for case in CASES]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TABLE),
        ("a.csv", TABLE.encode("utf-8-sig")),
        ("a.csv", TABLE.encode("cp1252")),
        (
            "a.txt",
            "ID\t Question \tExpected answer\n"
            'a\tOù est Zoë, à présent?\tCafé\nb\t"Two\nlines"\t007'.encode("utf-16"),
        ),
        (
            "a.csv",
            "My cases;;\n\nid;Task;Expected;\n"
            'a;Où est Zoë, à présent?;Café;\n;;\nb;"Two\nlines"; 007 ;\n',
        ),
        ("a.jsonl", LINES),
        ("a.jsonl", f"```json\n{LINES}```"),
        ("a.JSONL", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.json", json.dumps(OBJECTS, indent=2)),
    ],
)
def test_files_as_people_save_them_give_the_same_cases(read, name, content):
    assert read(name, content) == CASES


def test_other_fields_go_to_the_agent_or_the_scorer(read):
    fields = {"input": "Hi", "expected": 0, "context": {"a": 1}, "documents": ["d"], "answer": 2}
    expected = Case("Hi", 0, context={"a": 1}, documents=["d"], metadata={"answer": 2})
    assert read("a.jsonl", json.dumps(fields)) == [expected]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", LINES + '{"task": "cut', "line 3 is not valid JSON"),
        ("a.jsonl", LINES + "\n7", "line 4 has a int"),
        ("a.jsonl", '{"text": "Hi"}', "line 1: A case needs some text as its task, question"),
        ("a.jsonl", "[" * 100_000, "not valid JSON"),
        ("a.jsonl", LINES.encode("cp1252"), "not UTF-8"),
        ("a.jsonl", "\n", "no cases"),
        ("a.csv", "task,expected\n", "no cases"),
        ("a.csv", "a,b\n1,2\n", "no column called task"),
        ("a.csv", "task,answer,Answer\nq,1,2\n", "more than one column called answer"),
        ("a.csv", "task,expected\nq,1\nq,2\nOne, two,3\n", "line 4 has more fields"),
        ("a.csv", "task,expected\nq,1\n,2\n", "line 3: A case needs"),
        ("a.csv", 'task,expected\nq,1\n"open,2\n', r"line 3 .* Repair it$"),
        ("a.xlsx", b"PK\x03\x04...", "Save the sheet as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(read, name, content, words):
    with pytest.raises(UsageError, match=words):
        read(name, content)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.text().filter(str.strip), st.text() | st.integers()), min_size=1))
def test_any_text_survives_json_lines(tmp_path_factory, pairs):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    lines = (json.dumps({"task": t, "expected": e}, ensure_ascii=False) for t, e in pairs)
    path.write_text("\n".join(lines), encoding="utf-8")
    assert [(case.task, case.expected) for case in read_cases(path)] == pairs
