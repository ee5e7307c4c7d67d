"""The redactor masks personal data and secrets, and leaves a business's own numbers alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import Agent, Call, UsageError
from ponder.packs import Guard, Redactor
from ponder.testing import ScriptedModel

redact = Redactor()
KEY = "PRIVATE KEY-----"
FOUND = {
    "email": ["ada@example.com", "a.b+c@mail.example.co.uk", "zoë@exämple.de", "a%40example.com"],
    "phone": [
        "+44 20 7946 0958",
        "+14155550132",
        "(415) 555-0132",
        "1-415-555-0132",
        "020 7946 0958",
    ],
    "card": ["4242424242424242", "4242 4242 4242 4242", "5555-5555-5555-4444", "3782 822463 10005"],
    "iban": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "be68 5390 0754 7034"],
    "national_id": [
        "078-05-1120",
        "AB 12 34 56 C",
        "390.533.447-05",
        "12345678Z",
        "RCCMNL83S18D969H",
    ],
    "secret": [
        "sk-proj-" + "aB3" * 10,
        "ghp_" + "aB3" * 12,
        "AKIA" + "A1" * 8,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
        f"-----BEGIN RSA {KEY}\nProc-Type: 4\nMIIB+a/c=\n-----END RSA {KEY}",
    ],
}
PAIRS = [(kind, text) for kind, texts in FOUND.items() for text in texts]


@pytest.mark.parametrize(("kind", "text"), PAIRS)
@pytest.mark.parametrize("around", ["{}", "It is {}.", "({}), and", "x:\n{} then", "这是 {} 吧"])
def test_it_masks(kind, text, around):
    assert redact(around.format(text)) == around.format(f"[{kind}]")
    assert redact.find(around.format(text)) == {kind}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://app:p@ss1@db:5432/shop", "postgres://app:[secret]@db:5432/shop"),
        ("Authorization: Bearer " + "a1" * 12, "Authorization: Bearer [secret]"),
        ('{"password": "two words", "n": 1}', '{"password": "[secret]", "n": 1}'),
        ("?api_key=abcd1234&page=2", "?api_key=[secret]&page=2"),
        ("my password is hunter2", "my password is [secret]"),
        ("My SSN is 078051120", "My SSN is [national_id]"),
        ('{"phone": "4155550132"}', '{"phone": "[phone]"}'),
        ("1234 4242 4242 4242 4242 123 12/29", "1234 [card] 123 12/29"),
        ("4242\u00a04242\u00a04242\u00a04242", "[card]"),
        ("卡号4242424242424242电话+14155550132。", "卡号[card]电话[phone]。"),
    ],
)
def test_it_masks_only_the_value(text, masked):
    assert redact(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "Order 20481, #4155550132, ORD-2024-000123, 112-4155550-1234567 and 4242424242424241",
        "$1,234.56, 1.234.567,89 EUR, +1234567.89, -250.00 and 0.4242424242424242",
        "2024-05-15, 15.05.2024, 05/15/2024 14:30:00+02:00, 1715785200000, call on 2024-05-15",
        "lodash@4.17.21, 192.168.100.200, http://db:5432/a@b, 550e8400-e29b-41d4-a716-446655440000",
        "My password is wrong, the secret is out, and I have Basic internationalisation",
        "Flight HAT170, user mia_li_3668, credit_card_4421486, DE89370400440532013001",
    ],
)
def test_it_leaves_alone(text):
    assert redact(text) == text


def test_kinds_regions_and_patterns_are_yours_to_choose():
    own = Redactor("phone", regions="DE", patterns={"member": r"M-(?P<it>\d+)"})
    said = "M-77, a@example.com, 030 23125 123, (415) 555-0132"
    assert own(said) == "M-[member], a@example.com, [phone], (415) 555-0132"
    for wrong in ({"kinds": ["name"]}, {"regions": ["UK"]}, {"patterns": {"x": "("}}):
        with pytest.raises(UsageError):
            Redactor(**wrong)


def test_it_masks_the_arguments_of_a_call():
    def post(text: str, times: int = 1) -> str:
        """Post."""
        return text

    model = ScriptedModel([Call("post", {"text": "By ada@example.com"}), "Done."])
    outcome = Agent(model, tools=[post]).use(Guard(call=redact)).run_sync("Post")
    assert outcome.results("post") == ["By [email]"]


PIECES = [*(text for _, text in PAIRS), "password", "phone", "://a", *"\"'\\\n :=@+1-."]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), max_size=3))
def test_json_stays_json(texts):
    assert len(json.loads(redact(json.dumps(texts, ensure_ascii=False)))) == len(texts)
