"""Tools that answer questions about tables in files and data frames."""

from ponder.core.extras import needs

with needs("data"):
    from ponder.toolkits.data.toolkit import DataToolkit

__all__ = ["DataToolkit"]
