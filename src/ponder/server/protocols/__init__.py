"""The chat protocols that a server speaks, besides its own API. Each reads a run's one feed."""

from fastapi import APIRouter

from ponder.server.protocols import a2a, ag_ui, openai, vercel

ROUTERS: list[APIRouter] = [openai.router, ag_ui.router, vercel.router, a2a.router]
