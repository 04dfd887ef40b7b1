"""Stored revisions. Their specs are encrypted whole, since they hold env values."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, select

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.bulk import Shape, update_all
from skerry_chassis.database import Database
from skerry_chassis.sealing import Sealer
from skerry_chassis.statements import Row
from skerry_chassis.transaction import Transaction
from skerry_runs.launch import uploads_of
from skerry_runs.model import Revision, Run, Task
from skerry_runs.tables import revisions, upload_uses

Key = tuple[str, int]

_KEYS = Shape("wanted", revisions, ("run_id", "revision"))
_WANTED = _KEYS.rows()
_BY_KEYS = select(revisions).join(
    _WANTED, (revisions.c.run_id == _WANTED.c.run_id) & (revisions.c.revision == _WANTED.c.revision)
)
_PAGE = (
    select(revisions)
    .where(revisions.c.run_id == bindparam("id"), revisions.c.revision < bindparam("before"))
    .order_by(revisions.c.revision.desc())
    .limit(bindparam("size"))
)
_LAST_GOOD = _PAGE.where(revisions.c.failure == "")


class Specs:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer

    async def of_runs(
        self, runs: Sequence[Run], tx: Transaction | None = None
    ) -> dict[str, RunSpec]:
        """Each run's present spec, by the run's ID."""
        found = await self._read({(run.id, run.revision) for run in runs}, tx)
        return {run_id: spec for (run_id, _), (_, spec) in found.items()}

    async def of_run(self, run: Run, tx: Transaction | None = None) -> RunSpec:
        return (await self.of_runs([run], tx))[run.id]

    async def of_attempts(self, tasks: Sequence[Task]) -> dict[str, RunSpec]:
        """The spec that each attempt runs, by the attempt's ID."""
        keys = {task.attempt.id: (task.run.id, task.attempt.revision) for task in tasks}
        found = await self._read(set(keys.values()), None)
        return {attempt_id: found[key][1] for attempt_id, key in keys.items()}

    async def find(
        self, tx: Transaction, run_id: str, revision: int
    ) -> tuple[Revision, RunSpec] | None:
        return (await self._read([(run_id, revision)], tx)).get((run_id, revision))

    async def last_good(self, tx: Transaction, run: Run) -> tuple[Revision, RunSpec] | None:
        """The latest before the present one that has not failed."""
        rows = await tx.execute(_LAST_GOOD, {"id": run.id, "before": run.revision, "size": 1})
        return self._opened(rows[0]) if rows else None

    async def page(self, run_id: str, before: int, size: int) -> list[tuple[Revision, RunSpec]]:
        rows = await self._database.execute(_PAGE, {"id": run_id, "before": before, "size": size})
        return list(map(self._opened, rows))

    def add(self, tx: Transaction, revision: Revision, spec: RunSpec) -> None:
        sealed = self._sealed((revision.run_id, revision.revision), spec)
        tx.insert(revisions, [{**vars(revision), "sealed_spec": sealed}])
        uses = [{"digest": digest, "run_id": revision.run_id} for digest in uploads_of(spec)]
        tx.insert_unknown(upload_uses, uses)

    def replace(self, tx: Transaction, run: Run, spec: RunSpec) -> None:
        sealed = self._sealed((run.id, run.revision), spec)
        tx.update(revisions, [{"run_id": run.id, "revision": run.revision, "sealed_spec": sealed}])

    def note_failure(self, tx: Transaction, run: Run, failure: str) -> None:
        record = {"run_id": run.id, "revision": run.revision, "failure": failure}
        shape = Shape("fail", revisions, tuple(record))
        tx.hold(update_all(shape), shape, [record])

    async def _read(
        self, keys: Collection[Key], tx: Transaction | None
    ) -> dict[Key, tuple[Revision, RunSpec]]:
        if not keys:
            return {}
        values = _KEYS.values([{"run_id": run_id, "revision": number} for run_id, number in keys])
        rows = await (tx or self._database).execute(_BY_KEYS, values)
        return {(row[0], row[1]): self._opened(row) for row in rows}

    def _sealed(self, key: Key, spec: RunSpec) -> bytes:
        return self._sealer.seal(spec.SerializeToString(), f"{key[0]}/{key[1]}")

    def _opened(self, row: Row) -> tuple[Revision, RunSpec]:
        data = self._sealer.open(row[-1], f"{row[0]}/{row[1]}")
        return Revision(*row[:-1]), RunSpec.FromString(data)
