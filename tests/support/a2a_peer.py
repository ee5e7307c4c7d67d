"""A travel agent that is served by the A2A SDK, with none of Ponder in it."""

import asyncio
import os
import threading
from contextlib import asynccontextmanager, contextmanager

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from support.serving import serving

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Travel(AgentExecutor):
    """What it does depends on the last word of a task."""

    def __init__(self):
        self.messages, self.cancelled, self.headers = [], [], []
        self.release = threading.Event()
        self.status = None
        """If set, every POST gets this HTTP status."""
        self.card = types.AgentCard(
            name="Travel Desk",
            description="Books trips.",
            version="1",
            capabilities=types.AgentCapabilities(streaming=True),
            skills=[types.AgentSkill(id="flights", name="flights", description="", tags=[])],
        )

    @property
    def heard(self):
        return [helpers.get_message_text(message) for message in self.messages]

    async def execute(self, context, queue):
        self.messages.append(context.message)
        text, part = context.get_user_input(), helpers.new_text_part
        word = text.rpartition(" ")[2]
        if word == "hello":
            return await queue.enqueue_event(helpers.new_text_message("Hello yourself."))
        if context.current_task is None:
            await queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if context.current_task:
            await asyncio.sleep(0.2)  # meanwhile the task still shows its question
        await task.start_work()
        while word == "slowly" and not self.release.is_set():
            await asyncio.sleep(0.01)
        if word in ("somewhere", "unsure"):
            return await task.requires_input(task.new_agent_message([part("To which city?")]))
        if word == "Atlantis":
            return await task.failed(task.new_agent_message([part("No such city.")]))
        if word == "data":
            await task.add_artifact([helpers.new_data_part({"price": 120})])
        elif word == "bill":
            await task.add_artifact([part("Pay into the account GB33BUKB20201555.")])
        elif word == "ticket":
            ticket = helpers.new_raw_part(PNG, media_type="image/png", filename="ticket.png")
            seat = helpers.new_raw_part(b"Seat,4A", media_type="text/csv")
            await task.add_artifact([part("It is booked."), part("Here it is."), ticket, seat])
        else:
            await task.add_artifact([part("Boo")], "answer")
            await task.add_artifact([part(f"ked: {text}")], "answer", append=True)
        await task.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@contextmanager
def travel_agent(binding="JSONRPC"):
    travel = Travel()
    handler = DefaultRequestHandler(travel, InMemoryTaskStore(), travel.card)

    @asynccontextmanager
    async def lifespan(_):
        yield
        await handler.aclose()

    routes = create_agent_card_routes(travel.card) + create_jsonrpc_routes(handler, "/rpc")
    app = Starlette(
        routes=routes + create_rest_routes(handler, path_prefix="/rest"), lifespan=lifespan
    )

    async def front(scope, receive, send):
        if scope["type"] == "http":
            travel.headers.append(dict(scope["headers"]))
            if travel.status and scope["method"] == "POST":
                return await PlainTextResponse("Not now.", travel.status)(scope, receive, send)
        await app(scope, receive, send)

    with serving(front) as travel.url:
        url = travel.url + ("/rpc" if binding == "JSONRPC" else "/rest")
        travel.card.supported_interfaces.add(
            url=url, protocol_binding=binding, protocol_version="1.0"
        )
        yield travel
        travel.release.set()
