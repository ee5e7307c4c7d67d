"""Language models: an adapter for each provider's API, and a model that runs in this process."""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports

_MODULES = {
    "Anthropic": "anthropic",
    "Bedrock": "bedrock",
    "Fallback": "names",
    "Gemini": "gemini",
    "Local": "local",
    "Ollama": "ollama",
    "OpenAIChat": "chat",
    "OpenAIEmbeddings": "embeddings",
    "OpenAIResponses": "responses",
    "Price": "prices",
    "resolve": "names",
}

if TYPE_CHECKING:
    from ponder.models.anthropic import Anthropic
    from ponder.models.bedrock import Bedrock
    from ponder.models.chat import OpenAIChat
    from ponder.models.embeddings import OpenAIEmbeddings
    from ponder.models.gemini import Gemini
    from ponder.models.local import Local
    from ponder.models.names import Fallback, resolve
    from ponder.models.ollama import Ollama
    from ponder.models.prices import Price
    from ponder.models.responses import OpenAIResponses
else:
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)

__all__ = [
    "Anthropic",
    "Bedrock",
    "Fallback",
    "Gemini",
    "Local",
    "Ollama",
    "OpenAIChat",
    "OpenAIEmbeddings",
    "OpenAIResponses",
    "Price",
    "resolve",
]
