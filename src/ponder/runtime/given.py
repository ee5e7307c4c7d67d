"""Results in the place of a tool's own: a failure, or what a person, a hook or a fork gives.

A stored result is read back as the tool's return type without its validators, so data must pass
them once on its way in, as it does when the tool itself returns it.
"""

from __future__ import annotations

from typing import Any

from ponder.core.errors import ToolError, describe, describe_for_model
from ponder.core.shape import ValidatorError
from ponder.journal.codec import write_result
from ponder.journal.records import Result
from ponder.tools import Tool


def given_result(tool: Tool | None, value: Any) -> Result:
    """The record of a value that comes from outside the run."""
    return _validated(tool, write_result(value))


def hook_result(tool: Tool, value: Any) -> Result:
    """The record of a hook's value, which is validated only if it is to become an object.

    Any other may well be the tool's own, which has been validated already.
    """
    result = write_result(value)
    valid = _validated(tool, result)
    return valid if _objects(valid.value) > _objects(result.value) else result


def check_forked(tool: Tool | None, result: Result) -> None:
    """Validate the result that a fork was given, in its record."""
    valid = _validated(tool, result)
    result.value, result.text, result.unchecked = valid.value, valid.text, None


def failure(error: BaseException) -> Result:
    """The record of an exception that a tool raised."""
    told, detail = describe_for_model(error), describe(error)
    return Result(error=told, detail=None if detail == told else detail)


def validator_fault(refusal: ToolError) -> str | None:
    """For the trace: the exception of the validator that a call was refused for, if it was."""
    cause = refusal.__cause__
    return describe(cause.__cause__ or cause) if isinstance(cause, ValidatorError) else None


def _validated(tool: Tool | None, result: Result) -> Result:
    returns = tool and tool.signature and tool.signature.returns
    if not returns or result.text is not None:  # only an object has a text of its own
        return result
    return write_result(returns.accept_stored(result.value))


def _objects(data: Any) -> int:
    if isinstance(data, dict):
        return (data.get("$") == "object") + sum(map(_objects, data.values()))
    return sum(map(_objects, data)) if isinstance(data, list) else 0
