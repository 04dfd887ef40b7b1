"""Figures that are read from PostgreSQL when a service is scraped."""

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from skerry_chassis import prometheus
from skerry_chassis.ids import new_id
from skerry_chassis.metrics import Gauge
from skerry_chassis.prometheus import MOST_SERIES, Exposition
from skerry_chassis.work import Worker
from skerry_chassis.work_metrics import count_work


async def scrape(exposition, name, by, **labels):
    families = text_string_to_metric_families((await exposition.page()).decode())
    named = [one for family in families for one in family.samples if one.name == name]
    return {one.labels[by]: one.value for one in named if labels.items() <= one.labels.items()}


async def test_a_queues_depth_and_lag_count_what_is_due_and_unclaimed(open_database):
    database = await open_database("metering")
    exposition = Exposition("metering", database, [count_work])

    async def fail(batch):
        raise ValueError("a bad record")

    worker, _ = Worker(database, "busy", fail, batch_size=1), Worker(database, "empty", fail)
    await database.execute(
        text(f"""
            INSERT INTO work (queue, key, due_at, wakes, failures, lease_token) VALUES
                ('busy', 'oldest', now() - interval '3 hours', 0, 0, NULL),
                ('busy', 'due', now() - interval '1 hour', 0, 0, NULL),
                ('busy', 'abandoned', now() - interval '1 minute', 0, 0, '{new_id()}'),
                ('busy', 'held', now() + interval '1 hour', 0, 0, '{new_id()}'),
                ('busy', 'failed', now() + interval '1 hour', 0, 3, NULL)
        """)
    )
    await worker.run_once()
    await database.execute(
        text(
            "UPDATE work SET due_at = now() + interval '1 hour', failures = 0 WHERE key = 'oldest'"
        )
    )

    depth = await scrape(exposition, "skerry_queue_items", "state", queue="busy")
    assert depth == {"due": 2, "leased": 1, "retrying": 1, "scheduled": 1}
    lag = await scrape(exposition, "skerry_queue_lag_seconds", "queue")
    assert (lag["busy"] // 3600, lag["empty"]) == (1, 0)
    assert (await scrape(exposition, "skerry_queue_wait_seconds_sum", "queue"))["busy"] // 3600 == 3
    outcomes = await scrape(exposition, "skerry_queue_batches_total", "outcome", queue="busy")
    assert outcomes == {"done": 0, "delayed": 0, "failed": 1}


async def test_figures_are_read_only_for_a_scrape_and_are_bounded(monkeypatch):
    monkeypatch.setattr(prometheus, "FRESH_SECONDS", 3600)
    readings = []

    async def census(_):
        readings.append(gauge := Gauge("skerry_things", "Things.", ("project",)))
        for number in range(MOST_SERIES + 3):
            gauge.add(number, f'p"{number}\n')
        return [gauge]

    exposition = Exposition("runs", None, [census])
    assert readings == []

    things = await scrape(exposition, "skerry_things", "project")

    assert await scrape(exposition, "skerry_things", "project") == things
    assert len(readings) == 1
    assert len(things) == MOST_SERIES + 1
    assert (things["(other)"], things['p"3\n']) == (0 + 1 + 2, 3)
