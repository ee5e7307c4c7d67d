"""Every exception that Ponder raises.

PonderError
├── UsageError            a programmer's mistake; the only kind that a run raises
│   ├── MissingExtra
│   ├── UnknownRun
│   └── ReplayMismatch
├── ToolError             a mistake that the model can repair; it goes back to the model
├── UnknownOutcome        a tool can't tell whether its call took effect; the run pauses
├── UnreadableReply       the model's reply stayed unusable after every correction
├── ModelError            the provider failed; the run ends as `error` and can be resumed
│   └── ContextOverflow
├── StoreError            the store failed; likewise
│   ├── Busy
│   ├── LeaseLost
│   └── NewerFormat
└── RunError              from `Outcome.raise_for_status()`
"""

from __future__ import annotations

import re
from typing import Any

_SECRETS = (
    r"(://[^\s/:@]*:)\S+(?=@)",
    r"(://)[^\s/:@]{16,}(?=@)",
    r"(\b(?:bearer|basic) +)(?=[a-z]*[^a-z\s])[\w.~+/=-]{6,}",
    r"""((?:password|passwd|pwd|secret|token|key|signature|sig|credentials?|cookie|authorization)"""
    r"""["']?(?:=|["']: ?|(?<!key): ?))(?:"[^"]*"|'[^']*'|(?!bearer |basic )[^\s&,;)}]+)""",
    r"(api[ _-]?key(?: provided)?: ?)\S+",
    r"()\b(?-i:(?:sk|pk|rk|gh[pousr]|xox[abprs]|hf|glpat)[-_][\w-]{8,}|AKIA\w{16}|eyJ[\w.-]{20,})",
)


class PonderError(Exception):
    """The base of Ponder's exceptions."""


class UsageError(PonderError, ValueError):
    """The library was called in a way that can't work."""


class MissingExtra(UsageError, ImportError):
    """A feature needs packages that are not installed."""


class UnknownRun(UsageError, LookupError):
    """The store has no run with this id."""


class ReplayMismatch(UsageError):
    """On resuming, the engine did something other than what the journal recorded."""


class ToolError(PonderError):
    """Raise this in a tool to give the model exactly this message."""


class UnknownOutcome(PonderError):
    """Raise this in a tool whose call may or may not have taken effect.

    The run pauses for a person to decide. If the tool is repeatable, it is an ordinary failure.
    """


class UnreadableReply(PonderError):
    """No reply could be used. `text` is the last one, as the model wrote it."""

    def __init__(self, reason: str, problem: str, text: str) -> None:
        super().__init__(f"The model's reply could not be used. {problem}")
        self.reason = reason
        self.text = text


class ModelError(PonderError):
    """A model call failed, retries included. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextOverflow(ModelError):
    """The request does not fit the model's context."""


class StoreError(PonderError):
    """The store could not be read or written."""


class Busy(StoreError):
    """Another writer holds this run or thread."""


class LeaseLost(StoreError):
    """This writer's lease ran out, and another may have taken over."""


class NewerFormat(StoreError):
    """The data was written by a later release of Ponder."""


class RunError(PonderError):
    """A run did not end `ok`. `outcome` says how it did end."""

    def __init__(self, message: str, outcome: Any) -> None:
        super().__init__(message)
        self.outcome = outcome


def describe(error: BaseException) -> str:
    """An exception as one message for a developer, without the passwords and keys in it.

    Ponder's own exceptions are written to stand without their type.
    """
    if isinstance(error, PonderError):
        return str(error)
    text = str(error)[:20_000]
    for secret in _SECRETS:
        text = re.sub(secret, r"\1***", text, flags=re.IGNORECASE)
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def describe_for_model(error: BaseException) -> str:
    """An exception as a model is told of it.

    A complaint about a value or a missing item helps the model to mend its call. Any other
    message was not written for it and can hold anything, so the model gets only the type.
    """
    if isinstance(error, PonderError | ValueError | LookupError | ArithmeticError):
        return describe(error)
    return f"{type(error).__name__} (the details are in the trace)"
