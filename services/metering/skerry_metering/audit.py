"""Working the totals out again from the spans, in SQL, so that no arithmetic is shared."""

from sqlalchemy import text

from skerry.metering.v1.metering_pb2 import CostAudit
from skerry.money import format_usd
from skerry_chassis.database import Database

_DIFFERENCES = text("""
    WITH closed AS (
        SELECT spans.*, starts, lasted, CAST(rate_nanos AS numeric) * share_ppb AS rate,
            CASE WHEN step_micros = 0 THEN least_billed
                ELSE div(least_billed + step_micros - 1, step_micros) * step_micros END AS billed
        FROM spans,
            timezone('UTC', start_time) AS starts,
            greatest(0, extract(epoch FROM end_time - start_time) * 1e6) AS lasted,
            greatest(lasted, minimum_micros) AS least_billed
        WHERE project = :project AND end_time IS NOT NULL
    ), slices AS MATERIALIZED (
        SELECT CAST(midnight AS date) AS day, run_id, user_name, fleet, backend, gpu_model,
            div(rate * CASE WHEN since + 864e8 >= lasted THEN billed ELSE since + 864e8 END, 36e17)
            - div(rate * greatest(0, since), 36e17) AS cost
        FROM closed,
            generate_series(date_trunc('day', starts), timezone('UTC', end_time), '1 day') midnight,
            trunc(extract(epoch FROM midnight - starts) * 1e6) AS since
        WHERE since < lasted OR since <= 0
    ), figures AS (
        SELECT 'Run ' || run_id AS what, 1 AS kind, cost, 0 AS kept
        FROM slices WHERE run_id IS NOT NULL
        UNION ALL SELECT 'Run ' || run_id, 1, 0, cost_nanos FROM run_totals WHERE project = :project
        UNION ALL SELECT concat('Run ', run_id, ' on ', day), 2, cost, 0
        FROM slices WHERE run_id IS NOT NULL
        UNION ALL SELECT concat('Run ', run_id, ' on ', day), 2, 0, cost_nanos
        FROM run_days WHERE project = :project
        UNION ALL SELECT concat_ws(' ', CASE WHEN is_run THEN 'The runs of' ELSE 'The hosts of' END,
            user_name, 'in fleet', fleet, nullif(backend, ''), nullif(gpu_model, ''), 'on', day
        ), 3, cost, kept FROM (
            SELECT day, run_id IS NOT NULL AS is_run, user_name, fleet, backend, gpu_model,
                sum(cost) AS cost, 0 AS kept
            FROM slices GROUP BY 1, 2, 3, 4, 5, 6
            UNION ALL SELECT day, is_run, user_name, fleet, backend, gpu_model, 0, cost_nanos
            FROM project_days WHERE project = :project
        ) AS days
    ), differences AS (
        SELECT what, sum(cost) AS cost, sum(kept) AS kept,
            row_number() OVER (PARTITION BY kind ORDER BY what) AS position
        FROM figures GROUP BY what, kind HAVING sum(cost) <> sum(kept)
    )
    SELECT what, cost, kept FROM differences WHERE position <= 20
""")
_COUNT = text("SELECT count(*) FROM spans WHERE project = :project AND end_time IS NOT NULL")


async def audit_totals(database: Database, project: str) -> CostAudit:
    ((count,),) = await database.execute(_COUNT, {"project": project})
    differences = [
        f"{what}: its spans add up to ${format_usd(int(cost))}, not ${format_usd(int(kept))}."
        for what, cost, kept in await database.execute(_DIFFERENCES, {"project": project})
    ]
    return CostAudit(closed_span_count=count, differences=differences)
