"""What a docstring says about a function and its parameters."""

from __future__ import annotations

import re

_SPHINX = re.compile(r"^:(param|arg|return|raise)", re.MULTILINE)
_NUMPY = re.compile(r"^\w[\w ]*\n-{3,}$", re.MULTILINE)
_GOOGLE = re.compile(r"^(?=(?:Args|Arguments|Parameters|Params|Returns|Raises):\n )", re.MULTILINE)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, in the Google, NumPy or Sphinx style."""
    style = "sphinx" if _SPHINX.search(text) else "numpy" if _NUMPY.search(text) else "google"
    if style == "google" and ":\n" not in text:  # spares the import
        return text, {}
    import griffe

    # Griffe wants a blank line before a section, which people often leave out.
    docstring = griffe.Docstring("\n" + _GOOGLE.sub("\n", text))
    prose, notes = [], dict[str, str]()
    for section in docstring.parse(griffe.Parser(style), warnings=False):
        if section.kind == "text":
            prose.append(section.value.strip())
        elif section.kind == "admonition":
            prose.append(f"{section.title}: {section.value.description}")
        elif section.kind in ("parameters", "other parameters"):
            notes |= {p.name: " ".join(p.description.split()) for p in section.value}
    return "\n\n".join(filter(None, prose)), notes
