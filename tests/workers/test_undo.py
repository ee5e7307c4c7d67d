"""A client queues an undo or a restart, and a worker carries it out."""

from support.travel import BOOK, CHARGE, UPGRADE, Travel, statuses

from ponder import Approve


async def test_a_run_is_restarted_and_then_undone(hire, working):
    travel = Travel()
    client = hire(travel.agent(None, BOOK, CHARGE, UPGRADE).model, tools=travel.tools)
    async with working(client):
        old = await client.outcome(await client.submit("Go", thread="t"))
        new = await client.outcome(await client.restart(old.run_id))
        await client.resume(new.run_id, {new.pauses[0].id: Approve()})
        assert (await client.outcome(new.run_id)).status == "ok"
    undo_id = await client.undo(new.run_id)
    assert await client.undo(new.run_id) == undo_id
    assert travel.log == ["book Oslo", "charge 90", "upgrade suite"]
    async with working(client):
        undone = await client.outcome(undo_id)
    assert statuses(undone) == [("book", "undone"), ("charge", "undone"), ("upgrade", "made")]
    assert travel.log[3:] == ["refund 90", "cancel OSLO"]
