"""Terminal input and output. Control characters in untrusted text are printed as escapes."""

from __future__ import annotations

import json
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from ponder.console import printable
from ponder.core.origins import Origin

_INDENT = " " * 10


def say(text: str | Text, style: str = "") -> None:
    """Print the command's result on standard output."""
    _print(text, style, stderr=False)


def note(text: str | Text, style: str = "") -> None:
    """Print progress, a hint or an error on standard error."""
    _print(text, style, stderr=True)


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2), flush=True)


def labelled(label: str, text: str, style: str = "bold") -> Text:
    """Format text under a label. Later lines are indented, so they can't imitate a label."""
    body = printable(text).replace("\n", "\n" + _INDENT)
    return Text.assemble((f"{one_line(label):>8}  ", style), body)


def sources(origins: Iterable[Origin]) -> Text:
    """Format the lines that go under an approval: where each of its arguments came from."""
    alike: dict[tuple[str, str, str | None], list[Origin]] = {}
    for each in origins:  # the values in one argument that are from one place share a line
        argument = re.split(r"[.\[]", each.argument)[0]
        alike.setdefault((argument, each.description, each.quote), []).append(each)
    lines = Text()
    for (argument, description, quote), (first, *rest) in alike.items():
        shown = [first.argument, *(each.argument.removeprefix(argument) for each in rest)]
        whole = rest and sum(key[0] == argument for key in alike) == 1
        line = one_line(f"{argument if whole else ', '.join(shown)}: {description}")
        sign, style = ("!", "bold red") if first.untrusted else (" ", "")
        lines.append(f"\n{_INDENT}{sign} {line}", style)
        if quote:
            lines.append(f"\n{_INDENT}    > {one_line(quote)}", "dim")
    return lines


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def attended() -> bool:
    """Return whether standard input is a terminal, so that there is a person to prompt."""
    return sys.stdin is not None and sys.stdin.isatty()


def read(prompt: str) -> str:
    """Prompt for one line. Raises `EOFError` at the end of input."""
    if sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` editing and a history)
        return input(one_line(prompt) + " ")
    print(one_line(prompt), end=" ", file=sys.stderr, flush=True)
    return input()


def prints_aside() -> AbstractContextManager[object]:
    """Send what user code prints to standard error, to keep it out of the answer or JSON."""
    return redirect_stdout(_Aside())


@contextmanager
def guarded() -> Iterator[None]:
    """Escape control characters in log records, warnings and uncaught exceptions too."""
    usual = logging.lastResort, warnings.formatwarning
    logging.lastResort = _Log(logging.WARNING)
    warnings.formatwarning = lambda *about, **more: printable(usual[1](*about, **more))
    try:
        yield
    except Exception:
        note(traceback.format_exc().rstrip())
        sys.exit(1)
    finally:
        logging.lastResort, warnings.formatwarning = usual


def show_log() -> None:
    logging.basicConfig(handlers=[_Log()], format="%(asctime)s %(levelname)s %(message)s")


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The MCP SDK logs a traceback for each stray line that a server prints, such as a banner.
        is_about_a_peer = record.name.startswith("mcp.client.") and record.exc_info
        note(f"MCP: {record.getMessage()}" if is_about_a_peer else self.format(record))


class _Aside:
    """A stand-in for standard output that writes escaped text to standard error."""

    def write(self, text: str) -> int:
        sys.stderr.write(printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        sys.stderr.flush()

    def isatty(self) -> bool:
        return False  # or a library would write colours, to be shown as escapes

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def _print(text: str | Text, style: str, *, stderr: bool) -> None:
    if isinstance(text, str) and not style:  # rich would turn its tabs into spaces
        print(printable(text), file=sys.stderr if stderr else sys.stdout, flush=True)
    else:
        line = Text(printable(text), style) if isinstance(text, str) else text
        Console(stderr=stderr, highlight=False, soft_wrap=True).print(line)
