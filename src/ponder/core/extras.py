"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ponder.core.errors import MissingExtra


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name!r}, from Ponder's {extra!r} extra. "
            f'Install it with: pip install "ponder-agents[{extra}]" '
            f'(in a checkout: pip install ".[{extra}]")'
        ) from error
