"""Language models: one adapter for each provider's API, and one that runs in this process."""

from ponder.models.anthropic import Anthropic
from ponder.models.chat import OpenAIChat
from ponder.models.local import Local
from ponder.models.names import Fallback, resolve
from ponder.models.prices import Price
from ponder.models.responses import OpenAIResponses

__all__ = ["Anthropic", "Fallback", "Local", "OpenAIChat", "OpenAIResponses", "Price", "resolve"]
