"""Macros for the documentation site. A page opts in with `render_macros: true`."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def define_env(env):
    @env.macro
    def root_page(name):
        """Return a Markdown file from the repository's root, with its links fitted to the site."""
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        return re.sub(r"\]\((CHANGELOG|CONTRIBUTING)\.md", lambda link: link[0].lower(), text)
