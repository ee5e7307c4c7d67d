"""Reflection: drafts are revised until a check of your own passes."""

from shop import MODEL

from ponder import Agent
from ponder.engines import Reflect


def verify(draft: str) -> str | None:
    if len(draft.split()) > 8:
        return "It has more than 8 words."
    if "kettle" not in draft.lower():
        return 'It does not have the word "kettle".'


agent = Agent(MODEL, engine=Reflect(verify=verify, criteria=["short", "catchy"], max_revisions=2))

if __name__ == "__main__":
    agent.run_sync("Write a short slogan for our new kettle.", verbose=True)
