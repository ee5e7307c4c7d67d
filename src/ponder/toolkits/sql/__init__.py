"""Tools for a SQL database."""

from ponder.core.extras import needs

with needs("data"):
    from ponder.toolkits.sql.toolkit import SQLToolkit

__all__ = ["SQLToolkit"]
