"""The chat protocols that a server speaks, besides its own API. Each reads a run's one feed."""

from fastapi import APIRouter

ROUTERS: list[APIRouter] = []
