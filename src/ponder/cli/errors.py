"""Exit statuses, and the library's messages in the words of the command line."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from ponder.cli.options import CSV_OPTIONS, flag
from ponder.core.outcome import Outcome

EXIT = {"ok": 0, "error": 1, "paused": 3, "stopped": 4}
BAD_INPUT = 2

_PHRASES = {
    "header=False": "--no-header",
    "as_text=True": "--as-text '*'",
    "day_first=": "--day-first or --month-first",
    ", or pass it as root=": "",
    "Pass its content as data=": "Save its content in one",
    " Pass a file's content as data=.": "",
    " with CSVFile(path, name=...)": "",
    ", or pass api_key=": "",
    "OpenAIChat(NAME, base_url=...)": "--model NAME --base-url URL",
    ', or pass on_pending="reject" to decline what it waits for': "",
    "tools= with": "the --agent, --csv or --db that has",
}
_ANSWER = re.compile(r"\b(Approve|Reject|Respond|Retry)\((?:value)?\)|(?<=\(\)), not \w+\(.*\)\.$")
_KEYWORD = re.compile(rf"(?<= )({'|'.join(CSV_OPTIONS)}|base_url|model|deps)=(?=(')|[ ,.)]|$)")


def in_flags(message: str) -> str:
    """A message that names keyword arguments, with the options that stand for them."""
    for phrase, instead in _PHRASES.items():
        message = message.replace(phrase, instead)
    message = _ANSWER.sub(lambda found: flag(found[1].lower()) if found[1] else ".", message)
    return _KEYWORD.sub(lambda found: flag(found[1]) + " " * bool(found[2]), " " + message)[1:]


def reworded(outcome: Outcome[Any]) -> Outcome[Any]:
    diagnostics = [replace(each, remedy=in_flags(each.remedy)) for each in outcome.diagnostics]
    return replace(outcome, error=in_flags(outcome.error or ""), diagnostics=diagnostics)
