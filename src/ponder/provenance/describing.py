"""Putting where a value came from into words, for the person who is asked to approve it."""

from __future__ import annotations

from ponder.core.codec import as_text
from ponder.core.origins import Origin
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Called, Delegated
from ponder.provenance.evidence import Exhibit, Trust
from ponder.provenance.spelling import Value

_NOWHERE = "written by the model; nothing that it was given has it"
_UNSAID = "; the user never said it"


def origin(path: str, value: Value, found: Exhibit | None, own: Journal, is_part: bool) -> Origin:
    """The origin of a value, or of a part of one, in a call of the run `own`."""
    shown = _brief(value.written, 200)
    if found is None:
        return Origin(path, shown, "nowhere", _NOWHERE)
    journal, call, is_unread = found.journal, found.call, found.trust is Trust.UNREAD
    untrusted = is_unread or found.trust is Trust.UNTRUSTED
    step = journal.of_kind(Called).index(call.called) + 1 if journal and call else None
    words = _place(found, step, elsewhere=journal is not None and journal is not own)
    words = f"perhaps {words}, which only the model can read" if is_unread else words
    words = f"has {_brief(value.written, 60)}, {words}" if is_part else words
    quotable = untrusted and not (is_unread or found.kind == "script" or _is_screened(found))
    return Origin(
        path,
        shown,
        found.kind,
        words + _UNSAID if untrusted else words,
        untrusted=untrusted,
        name=found.name or None,
        run_id=journal.run_id if journal else None,
        step=step,
        key=call.called.key if call else None,
        quote=found.text.quote(value) or None if quotable else None,
    )


def untraced(argument: str, limit: int, untrusted: bool) -> Origin:
    """Stands for the values past the limit."""
    words = f"the call has more than {limit:,} values, and the rest were not traced"
    return Origin(argument, "", "nowhere", words, untrusted=untrusted)


def _place(found: Exhibit, step: int | None, *, elsewhere: bool) -> str:
    turn = " in another turn" if elsewhere else ""
    match found.kind:
        case "user":
            return f"from the user's {found.name or 'message'}{turn}"
        case "person":
            return f"from a person's answer{turn}"
        case "instructions" if found.name == "schema":
            return "one of the values that the tool offers"
        case "instructions":
            return f"from the agent's {found.name or 'instructions'}"
        case "description":
            return f"from the description of {found.name}"
        case "document":
            name = found.name or ""
            named = f"document {name}" if name.isdigit() else f"the document {_brief(name, 80)}"
            return f"from {named if name else 'a document'}{turn}"
        case "memory" if found.trust is Trust.UNTRUSTED:
            return "from a memory that was saved from untrusted text"
        case "memory":
            return "from the user's saved memories"
        case "provider":
            return f"from what the provider's own tools found{turn}"
        case "history":
            return "from the model's words in an earlier turn, whose sources are not stored"
    if found.call is None:
        return f"from the result of {found.name or 'a tool'} in an earlier turn"
    call = found.name if _is_screened(found) else _call(found.call)
    how = "worked out by a script that read" if found.kind == "script" else "from"
    return f"{how} {call} at step {step}{turn}"


def _call(call: CallState) -> str:
    listed = ", ".join(map(as_text, call.arguments.values()))
    return f"{call.called.tool}({_brief(listed, 60)})"


def _is_screened(found: Exhibit) -> bool:
    """Whether a sub-agent's packs keep what it has read from others."""
    if not (found.journal and found.call):
        return False
    around = found.journal.enclosing(found.call.called.key)
    return any(isinstance(each, Delegated) and (each.held or each.masks) for each in around)


def _brief(text: str, length: int) -> str:
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else line[: length - 1] + "…"
