"""Every exception that Ponder raises.

PonderError
├── UsageError            a programmer's mistake; the only kind that a run raises
│   ├── MissingExtra
│   ├── UnknownRun
│   └── ReplayMismatch
├── ToolError             a mistake that the model can repair; it goes back to the model
│   └── ToolkitUnavailable
├── UnknownOutcome        a tool can't tell whether its call took effect; the run pauses
├── UnreadableReply       the model's reply stayed unusable after every correction
├── ModelError            the provider failed; the run ends as `error` and can be resumed
│   └── ContextOverflow
├── StoreError            the store failed; likewise
│   ├── Busy
│   ├── LeaseLost
│   └── NewerFormat
├── InputUnchecked        an `on_input` hook failed, so the input was neither stored nor read
└── RunError              from `Outcome.raise_for_status()`
"""

from __future__ import annotations

import re
from typing import Any

_NAMES = (
    r"password|passwd|passphrase|pwd|secret|signature|credentials?|cookie|authorization|"
    r"(?:api|access|secret|private|account|subscription|auth)[ _-]?key|"
    r"(?:access|refresh|auth|api|id|session|security|private|bot|_)[_-]?token"
)
_VALUE = r"""(?:b?"[^"]{0,500}"|b?'[^']{0,500}'|(?!bearer |basic )[^\s&,;)}]+)"""

# In each pattern the first group stays and the rest is masked. Any repeat that can backtrack is
# bounded, since a message can hold whatever a user or a model wrote.
_SECRETS = (
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]*",
    r"(://[^\s/:@]{0,100}:)(?!\d{1,5}[/?])\S{1,300}(?=@)",
    r"(://)[^\s/:@]{16,300}(?=@)",
    r"(\b(?:bearer|basic) {1,9})(?=[a-z]{0,300}[\d=_]|[\w.~+/-]{16})[\w.~+/=-]{6,}",
    r"""(\b(?:authorization|cookie)["']?: ?)(?!["']|bearer |basic )[^\r\n]+""",
    rf"""((?:{_NAMES})(?: provided)?["']? ?[=:] ?){_VALUE}""",
    # These names are ordinary words too, as in "unexpected token: )" and "sort key=name".
    rf"""([?&;](?:key|token|sig|code|auth|pass)=|\btoken=|["']token["']: ?){_VALUE}""",
    r"""((?:key|token)["']? ?[=:] ?["']?)(?=[a-z_.-]{0,300}\d)[\w.~+/=-]{16,}""",
    r"()\b(?-i:(?:sk|pk|rk)_(?:live|test)_\w+|(?:sk|xox[abprs]|glpat)-(?=[a-z-]{0,99}[\dA-Z])[\w-]{8,}"
    r"|(?:gh[pousr]|hf)_[A-Za-z\d]{16,}|github_pat_\w+|A[KS]IA\w{16}|AIza[\w-]{30,}|eyJ[\w.-]{20,})",
)
# These may be secrets, so a model is not shown them, though a developer is.
_POSSIBLE_SECRETS = (
    r"""(://[^\s/?]{1,300}[/?])[^\s'"]+""",
    r"""(header value:? ?)[^\n]+""",
    r"""(input_value=)[^\n]{1,300}?(?=, input_type=)""",
    r"()(?<![\w+=-])(?=[\w+=-]{0,300}?\d[a-z]{1,20}\d)[\w+=-]{20,}",
)
_LONGEST = 10_000  # characters of a message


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

    def __init__(self, message: str, key: str = "", recorded: str = "", now: str = "") -> None:
        super().__init__(message)
        self.key, self.recorded, self.now = key, recorded, now
        """Where in the journal they differ, what that has there, and what the engine does."""


class ToolError(PonderError):
    """Raise this in a tool to give the model exactly this message."""


class ToolkitUnavailable(ToolError):
    """From a toolkit's `prepare`: a run that has other tools may go on without these."""


class UnknownOutcome(PonderError):
    """Raise this in a tool whose call may or may not have taken effect.

    The run pauses for a person to decide. If the tool is repeatable, it is an ordinary failure.
    """


class Unreadable(PonderError):
    """A file has no text to give. The message follows its name, as in "is encrypted."."""


class UnreadableReply(PonderError):
    """No reply could be used. `text` is the last one, as the model wrote it."""

    def __init__(self, reason: str, problem: str, text: str) -> None:
        super().__init__(f"The model's reply could not be used. {problem}")
        self.reason = reason
        """A word for what was wrong, such as "truncated", "refusal" or "invalid_output"."""
        self.text = text


class ModelError(PonderError):
    """A model call failed, retries included. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unsupported(ModelError):
    """A model can't take one of a request's attachments, so the request was not sent."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context."""


class InputUnchecked(PonderError):
    """An `on_input` hook raised. Nothing was stored, so send the input again."""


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
    return _named(error, _SECRETS)


def describe_for_model(error: BaseException) -> str:
    """An exception as a model is told of it.

    A complaint about a value or a missing item helps the model to mend its call, so it gets that
    with anything like a secret masked. Any other message was not written for it and can hold
    anything, so the model gets only the type.
    """
    if isinstance(error, ToolError | UnknownOutcome | UnreadableReply):
        return str(error)
    if isinstance(error, ValueError | LookupError | ArithmeticError):
        return _named(error, _SECRETS + _POSSIBLE_SECRETS)
    return f"{type(error).__name__} (the details are in the trace)"


def _named(error: BaseException, secrets: tuple[str, ...]) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    if len(text) > _LONGEST:  # the last word goes, since half a secret matches no pattern
        text = text[:_LONGEST].rpartition(" ")[0] + " [...]"
    for secret in secrets:
        text = re.sub(secret, r"\1***", text, flags=re.IGNORECASE)
    return f"{type(error).__name__}: {text}".removesuffix(": ")
