"""Language models: one adapter for each provider's API, and one that runs in this process."""

from ponder.models.chat import OpenAIChat
from ponder.models.local import Local
from ponder.models.names import Fallback, resolve
from ponder.models.prices import Price

__all__ = ["Fallback", "Local", "OpenAIChat", "Price", "resolve"]
