"""The same agents on many machines, through Temporal. The journal stays the record."""

from ponder.runner.commands import Receipt
from ponder.workers.client import Client
from ponder.workers.connection import TemporalError
from ponder.workers.worker import Worker

__all__ = ["Client", "Receipt", "TemporalError", "Worker"]
