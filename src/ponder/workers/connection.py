"""Reaching Temporal, and the names that clients and workers agree on."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ponder.agent import Agent
from ponder.core.errors import StoreError, UsageError
from ponder.core.extras import needs
from ponder.core.store import Store
from ponder.runner.attempt import Job
from ponder.stores import MemoryStore

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal

# Workflows that are open during an upgrade depend on these.
WORKFLOW, ACTIVITY, SIGNAL = "ponder.run", "ponder.advance", "wake"

CALL_SECONDS = 10
LONGEST_ID = 255  # what Temporal's SQL schemas hold

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}")


class TemporalError(StoreError):
    """Temporal could not be reached, or refused. The call stored nothing."""


class Connection:
    """One agent's task queue. It connects when it is first used."""

    def __init__(
        self,
        agent: Agent[Any],
        temporal: str | Temporal,
        namespace: str | None,
        task_queue: str | None,
    ) -> None:
        with needs("temporal"):
            import temporalio.client

        if not isinstance(agent.store, Store) or isinstance(agent.store, MemoryStore):
            raise UsageError(
                "Clients and workers share runs through the agent's store, so it can't be in "
                'memory. Give it one, such as store="postgresql://host/name".'
            )
        if isinstance(temporal, temporalio.client.Client):
            if namespace is not None:
                raise UsageError("A Temporal client has its namespace already. Leave ours out.")
        elif not (isinstance(temporal, str) and _ADDRESS.fullmatch(temporal)):
            raise UsageError("Temporal's address is HOST:PORT, such as 127.0.0.1:7233.")
        if "" in (namespace, task_queue):
            raise UsageError("The name of a namespace or a task queue can't be empty.")
        self.job = Job(agent.spec, agent.store)
        self.task_queue = task_queue or f"ponder.{agent.name}"
        self._temporal, self._namespace = temporal, namespace
        self._name = f"Temporal at {temporal}" if isinstance(temporal, str) else "Temporal"
        self._opening = asyncio.Lock()

    async def open(self) -> Temporal:
        from temporalio.client import Client
        from temporalio.envconfig import ClientConfig

        async with self._opening:
            if isinstance(self._temporal, str):
                with self.failures():
                    # TLS and the API key come from Temporal's own variables and profiles.
                    settings = ClientConfig.load_client_connect_config()
                    settings["target_host"] = self._temporal
                    if self._namespace:
                        settings["namespace"] = self._namespace
                    async with asyncio.timeout(CALL_SECONDS):
                        self._temporal = await Client.connect(**settings)
            return self._temporal

    async def wake(self, run_id: str) -> None:
        """Have a worker look at a run, whether or not its workflow is open."""
        name = f"{self.task_queue}/{run_id}"
        if not name.isprintable() or len(name.encode()) > LONGEST_ID:
            raise UsageError(
                f"For Temporal, a run id must be printable, and fit in {LONGEST_ID} bytes together "
                "with the name of the task queue."
            )
        temporal = await self.open()
        with self.failures():
            async with asyncio.timeout(CALL_SECONDS):
                await temporal.start_workflow(
                    WORKFLOW,
                    run_id,
                    id=name,
                    task_queue=self.task_queue,
                    start_signal=SIGNAL,
                    rpc_timeout=timedelta(seconds=CALL_SECONDS),
                )

    @contextmanager
    def failures(self) -> Iterator[None]:
        from temporalio.service import RPCError

        try:
            yield
        except TimeoutError:
            raise TemporalError(f"{self._name} gave no answer in {CALL_SECONDS} seconds.") from None
        except (RPCError, RuntimeError, OSError, ValueError) as error:
            raise TemporalError(f"{self._name} failed: {' '.join(str(error).split())}") from error
