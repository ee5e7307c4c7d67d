"""The examples in the manual run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]

FENCE = re.compile(r"^( *)(`{3,})([^\n`]*)\n(.*?)^\1\2[ ]*$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(<?([^)\s>]+)|^\[[^\]^]+\]: +(\S+)", re.MULTILINE)

# Each block is compiled alone, so that one with no `await` runs outside any loop, as in a script.
RUNNER = """
import ast, asyncio, sys

def offline(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != 1):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            raise RuntimeError(f"An example may not use the network, and this one wants {host}.")

def run(page, blocks):
    with asyncio.Runner() as runner:
        for block in blocks:
            code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if coroutine := eval(code, vars(sys.modules["__main__"])):
                runner.run(coroutine)

sys.addaudithook(offline)
run(sys.argv.pop(), ast.literal_eval(sys.stdin.read()))
"""


def examples(page):
    """The blocks to run, each padded so that a traceback names its line in the page."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, fence.start(4)) + textwrap.dedent(fence[4])
        for fence in FENCE.finditer(text)
        if fence[3].split()[:1] == ["python"] and 'title="not run"' not in fence[3]
    ]


def run_examples(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    return subprocess.run(
        [sys.executable, "-c", f"exec({RUNNER!r}, {{}})", str(page)],
        input=ascii(examples(page)),
        cwd=folder,
        env=keyless | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    links = [inline or listed for inline, listed in LINK.findall(prose)]
    return [link for link in links if not re.match(r"\w+:", link) and not resolves(page, link)]


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def anchors(page):
    headings = re.findall(r"^#+ +(.+?) *$", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path):
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_resolve(page):
    assert broken_links(page) == []


def test_the_site_lists_every_page():
    listed = re.findall(r"^ +- (?:.+: )?(\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    assert {ROOT / "docs" / page for page in listed} == set((ROOT / "docs").rglob("*.md"))


def test_a_faulty_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `top`\n"
        "```python\nimport asyncio\nvalue = await asyncio.sleep(0, 41)\n```\n"
        '```python title="not run"\nvalue = 0\n```\n'
        "  ```python\n  raise ValueError(value + 1)\n  ```\n"
        "[a](page.md#the-top) [b](#nowhere) [c](gone.md) [d](https://example.com) `[e](code)`\n"
    )
    error = run_examples(page, tmp_path).stderr
    assert 'page.md", line 10' in error
    assert error.endswith("ValueError: 42\n")
    assert broken_links(page) == ["#nowhere", "gone.md"]
