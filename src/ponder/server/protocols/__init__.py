"""The chat protocols that a server speaks, besides its own API. Each reads a run's one feed."""

from fastapi import APIRouter

from ponder.server.protocols import a2a

ROUTERS: list[APIRouter] = [a2a.router]
