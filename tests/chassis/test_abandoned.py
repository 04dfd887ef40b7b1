from sqlalchemy import text

from skerry_chassis import abandoned
from tests.support.services import running
from tests.support.waiting import eventually


async def test_a_lock_is_taken_from_a_replica_that_stopped_before_running_what_it_prepared(
    open_database, monkeypatch
):
    monkeypatch.setattr(abandoned, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(abandoned, "ABANDONED_SECONDS", 0.5)
    database, of_another_service = await open_database("offers"), await open_database("metering")
    hung, idle = await database.connect(), await database.connect()
    stranger = await of_another_service.connect()
    await stranger.execute("BEGIN")
    await hung.execute("BEGIN; SELECT pg_advisory_xact_lock(1)")
    await hung.prepare("SELECT 1")
    is_active = text("SELECT state = 'active' FROM pg_stat_activity WHERE pid = :pid")
    assert await database.execute(is_active, {"pid": hung.get_server_pid()}) == [[True]]

    async def is_free():
        return (await of_another_service.execute(text("SELECT pg_try_advisory_xact_lock(1)")))[0][0]

    async with running(abandoned.end_abandoned_transactions(database)):
        await eventually(is_free)

    assert [await one.fetchval("SELECT 7") for one in (idle, stranger)] == [7, 7]
    for connection in (hung, idle, stranger):
        connection.terminate()
