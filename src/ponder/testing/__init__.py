"""Aids for testing agents without a real model."""

from ponder.testing.scripted import Say, ScriptedModel, ScriptError

__all__ = ["Say", "ScriptError", "ScriptedModel"]
