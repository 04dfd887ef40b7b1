"""Stored specs. They are encrypted whole, since they hold env values."""

from collections.abc import Sequence

from sqlalchemy import select

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.bulk import among
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_runs.model import Run
from skerry_runs.tables import revisions

_OF_RUNS = select(revisions).where(among(revisions.c.run_id, "ids"))


class Specs:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer

    def seal(self, run: Run, spec: RunSpec) -> bytes:
        return self._sealer.seal(spec.SerializeToString(), f"{run.id}/{run.revision}")

    async def of_runs(self, runs: Sequence[Run]) -> dict[str, RunSpec]:
        """Each run's present spec, by the run's ID."""
        if not runs:
            return {}
        wanted = {run.id: run.revision for run in runs}
        return {
            run_id: RunSpec.FromString(self._sealer.open(sealed, f"{run_id}/{revision}"))
            for run_id, revision, sealed in await self._database.execute(
                _OF_RUNS, {"ids": list(wanted)}
            )
            if revision == wanted[run_id]
        }
