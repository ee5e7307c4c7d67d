"""The `ponder` command."""

from ponder.cli.app import main

__all__ = ["main"]
