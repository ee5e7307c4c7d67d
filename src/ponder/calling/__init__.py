"""How tool calls and answers are written for a model and read back, in each calling mode."""

from ponder.calling.exchange import Exchange, exchange, write_request
from ponder.calling.parsing import settle
from ponder.calling.turn import Reading, Turn

__all__ = ["Exchange", "Reading", "Turn", "exchange", "settle", "write_request"]
