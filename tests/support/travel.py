"""A travel desk whose bookings and charges can be undone, and whose emails can't."""

import asyncio

from pydantic import BaseModel

from ponder import Agent, Call, Respond, Retry, tool
from ponder.testing import ScriptedModel

BOOK, CHARGE = Call("book", {"city": "Oslo"}), Call("charge", {"amount": 90})
EMAIL, SEARCH = Call("email", {"text": "Booked."}), Call("search", {"city": "Oslo"})
UPGRADE = Call("upgrade", {"room": "suite"})


class Booking(BaseModel):
    code: str


class Travel:
    """`log` has all that happened, in order. An undo raises what `failing` has for its name."""

    def __init__(self):
        self.log, self.failing, self.requests = [], {}, []
        self.tools = [self.search, self.book, self.charge, self.email, self.upgrade]

    async def cancel(self, result: Booking):
        await self._note(f"cancel {result.code}")

    async def refund(self, amount: int):
        await self._note(f"refund {amount}")

    @tool(repeatable=True)
    async def search(self, city: str) -> str:
        """Find a hotel."""
        await self._note(f"search {city}")
        return "One room is free."

    @tool(undo=cancel)
    async def book(self, city: str) -> Booking:
        """Book a hotel."""
        await self._note(f"book {city}")
        return Booking(code=city.upper())

    @tool(undo=refund)
    async def charge(self, amount: int) -> str:
        """Charge the card."""
        await self._note(f"charge {amount}")
        return f"Charged {amount}."

    @tool
    async def email(self, text: str) -> str:
        """Email the customer."""
        await self._note("email")
        return "Sent."

    @tool(approval=True)
    async def upgrade(self, room: str) -> str:
        """Upgrade the room."""
        await self._note(f"upgrade {room}")
        return "Upgraded."

    def agent(self, store, *calls, **options):
        """Its model makes these calls for each message, one in each reply."""

        def reply(request):
            self.requests.append(request)
            roles = [message.role for message in request.messages]
            made = roles[len(roles) - roles[::-1].index("user") :].count("tool")
            return calls[made] if made < len(calls) else "Done."

        return Agent(ScriptedModel(reply), **{"tools": self.tools, "store": store} | options)

    @property
    def told(self):
        """All that the model was last sent."""
        return "\n".join(message.content for message in self.requests[-1].messages)

    def answers(self, outcome):
        """What someone who checks the books says of each undo that was interrupted."""
        verbs = {"undo_book": "cancel {city}", "undo_charge": "refund {amount}"}
        known = [line.lower() for line in self.log]
        return {
            p.id: Respond("ok") if verbs[p.tool].format(**p.arguments).lower() in known else Retry()
            for p in outcome.pauses
        }

    async def _note(self, line):
        await asyncio.sleep(0)
        if error := self.failing.get(line.split()[0]):
            raise error
        self.log.append(line)
        await asyncio.sleep(0)


def statuses(outcome):
    return [(write.tool, write.status) for write in outcome.writes]
