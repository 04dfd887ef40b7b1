"""Taking a service back to an earlier revision."""

from dataclasses import replace

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.transaction import Transaction
from skerry_runs import revising
from skerry_runs.model import Revision
from skerry_runs.serving import Serving
from skerry_runs.specs import Specs


async def roll_back(tx: Transaction, specs: Specs, serving: Serving, failure: str) -> None:
    """Its revision has failed, so it goes to the last that worked."""
    run, fallback = serving.crew.run, serving.service.fallback_revision
    if found := await specs.find(tx, run.id, fallback or 0):
        specs.note_failure(tx, run, failure)
        cause = f"Revision {run.revision} was rolled back. {failure}"
        return_to(tx, specs, serving, *found, cause)
        serving.crew.note(cause)


def return_to(
    tx: Transaction,
    specs: Specs,
    serving: Serving,
    revision: Revision,
    its_spec: RunSpec,
    cause: str = "",
) -> None:
    crew = serving.crew
    serving.spec = revising.with_settings_of(serving.spec, its_spec)
    service = revising.with_rollout(serving.service, crew.run.revision, cause)
    crew.service = serving.service = revising.with_spec(service, serving.spec)
    crew.run = replace(crew.run, revision=revision.revision, by_admin=revision.by_admin)
    specs.replace(tx, crew.run, serving.spec)
