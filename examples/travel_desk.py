"""Check a release against open runs, and undo a run. Neither needs a model.

python examples/travel_desk.py
ponder check --agent examples/travel_desk.py:next_release
ponder undo oslo --agent examples/travel_desk.py
"""

import os

from ponder import Agent, Call, tool
from ponder.testing import ScriptedModel


def cancel_hotel(result: str) -> str:
    return f"Cancelled {result}."


def refund_card(euros: int) -> str:
    return f"Refunded {euros} euros."


@tool(undo=cancel_hotel)
def book_hotel(city: str, nights: int) -> str:
    """Book a hotel, and return the reference."""
    return f"{city[:3].upper()}-{nights}"


@tool(undo=refund_card, approval=lambda euros: euros > 500)
def charge_card(euros: int) -> str:
    """Charge the customer's card."""
    return f"Charged {euros} euros."


@tool
def send_email(subject: str) -> str:
    """Email the customer."""
    return "Sent."


@tool(approval=True)
def change_flight(booking: str) -> str:
    """Move a flight to the next day."""
    return f"Moved {booking}."


@tool(name="change_flight", approval=True)
def change_flight_to(booking: str, date: str) -> str:
    """Move a flight to a date."""
    return f"Moved {booking} to {date}."


tools = [book_hotel, charge_card, send_email]
model = os.environ.get("PONDER_MODEL", "local")
agent = Agent(model, tools=[*tools, change_flight], name="travel", store="travel.db")
next_release = agent.replace(tools=[*tools, change_flight_to])

RUNS = {
    "oslo": (
        "Two nights in Oslo, please",
        Call("book_hotel", {"city": "Oslo", "nights": 2}),
        Call("charge_card", {"euros": 240}),
        Call("send_email", {"subject": "Your stay in Oslo"}),
    ),
    "rome": (
        "A week in Rome, please",
        Call("book_hotel", {"city": "Rome", "nights": 7}),
        Call("charge_card", {"euros": 910}),
    ),
    "flight": ("Move my flight K7Q2", Call("change_flight", {"booking": "K7Q2"})),
}

if __name__ == "__main__":
    for run_id, (task, *calls) in RUNS.items():
        scripted = agent.replace(model=ScriptedModel([*calls, "All done."]))
        print(run_id, scripted.run_sync(task, run_id=run_id).status)
