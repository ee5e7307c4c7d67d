from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder.core.codec import as_text, encode
from ponder.core.errors import ToolError
from ponder.toolkits import calculator


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("0.1 + 0.2", "0.3"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.666666666666667"),
        ("19.99 * 3 =", "59.97"),
        ("123456789012345678.91 + 0.01", "123456789012345678.92"),
        ("2 ^ 3 * 2", "16"),
        ("-2 ** 2", "-4"),
        ("2 ** -2", "0.25"),
        ("2 ** 100", str(2**100)),
        ("6 \N{MULTIPLICATION SIGN} 7 ÷ 2", "21"),
        ("17 % 5 + 17 // 5", "5"),
        ("math.sqrt(2) ** 2", "2"),
        ("round(2.675, 2)", "2.68"),
        ("round(-2.5)", "-3"),
        ("mean([1, 2, 6]) + max(1, 200) + sum(1, 2)", "206"),
        ("round(1000 * (1 + 0.05 / 365) ** 3650, 2)", "1648.66"),
        ("log(8, 2) + cos(pi) + factorial(5) + 1e3", "1122"),
    ],
)
def test_answers_are_what_a_person_would_write(expression, answer):
    result = calculator(expression)
    assert as_text(result) == as_text(calculator.restore(encode(result))) == answer


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "Division by zero"),
        ("sqrt(-1)", "real numbers"),
        ("(-8) ** 0.5", "real numbers"),
        ("9 ** 9 ** 9", "too large"),
        ("1e999999999", "too large"),
        ("factorial(10 ** 9)", "too large"),
        ("round(1, 10 ** 9)", "too large"),
        ("max(1,000, 2)", "without commas"),
        ("200 + 10% - 5", "percentage"),
        ("salary * 2", "Can't calculate salary"),
        ("sqrt(1, 2)", "can't take 2"),
        ("True + 1", "Can't calculate True"),
        ("print(1)", "Can't calculate"),
        ("pi.real", "Can't calculate"),
        ("'a' * 3", "not arithmetic"),
        ("2 +", "not arithmetic"),
        ("1+" * 600 + "1", "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_names_its_cause(expression, cause):
    with pytest.raises(ToolError, match=cause):
        calculator(expression)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.decimals(-(10**9), 10**9, places=3), min_size=3, max_size=3))
def test_decimal_arithmetic_is_exact(numbers):
    a, b, c = map(Fraction, numbers)
    assert Fraction(calculator("({}) * ({}) - ({})".format(*numbers))) == a * b - c


PIECES = [*"0129.,+-*/%^()[] ej_x'", "**", "if", "pi", "round(", "log(", "factorial(", "1e308"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_gives_a_number_or_a_message(text):
    with suppress(ToolError):
        assert Fraction(calculator(text)).denominator >= 1


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("lcm(4, 6, 1500)", 1500),
        ("gcd(12000, 1800)", 600),
        ("comb(5000, 2) + perm(5, 2)", 12_497_520),
        ("median([1, 9, 2, 4]) * prod(2, 3)", 18),
        ("stdev(1, 3, 5) + isqrt(17) + cbrt(27) + hypot(3, 4)", 14),
    ],
)
def test_counting_and_statistics(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize("expression", ["lcm(1.5, 2)", "comb(10^900, 900)", "stdev(1)"])
def test_those_functions_refuse_what_they_cannot_do(expression):
    with pytest.raises(ToolError):
        calculator(expression)
