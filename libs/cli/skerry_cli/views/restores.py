"""What a server that was restored from a backup will do once it is started."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from skerry_cli.views.values import counted

if TYPE_CHECKING:
    from skerry_embedded.backup.settling import Settled

RUNS_SHOWN = 20


def consequences(settled: "Settled", *, keep_queued: bool) -> Iterator[str]:
    yield "Before you start it:"
    yield (
        "- Stop the original server for good. To hosts and clouds the two are one, so they would "
        "book the same GPUs and delete each other's machines."
    )
    yield (
        "- Rented machines that the backup does not know are DELETED from 30 minutes after the "
        "start, whatever they run. The log of fleets names them."
    )
    yield ""
    yield "Once it is up:"
    yield (
        "- Tokens, SSH keys, users and roles are as they were. Revoke again what was revoked "
        "after the backup: it works again."
    )
    yield from _runs(settled, keep_queued)
    if hosts := settled.hosts.own + settled.hosts.rented:
        yield (
            f"- It connects to {counted(hosts, 'host')} ({settled.hosts.rented:,} rented). Jobs "
            "begun there after the backup run on unseen, and their GPUs look free. A rented "
            "machine that looks idle is given back."
        )


def _runs(settled: "Settled", keep_queued: bool) -> Iterator[str]:
    runs = settled.runs
    if runs.unbegun:
        kept = "go on, but for those that a host was starting, which end as interrupted"
        fate = kept if keep_queued else "end as interrupted, since they may have run by now"
        yield f"- Runs that had yet to begin {fate}: {_some(runs.unbegun)}."
    if runs.running:
        yield (
            "- Runs that were running end as interrupted on the local fleet, and go on where "
            f"another host still has them: {_some(runs.running)}."
        )
    if runs.waiting:
        yield f"- Runs that were waiting start when they are due: {_some(runs.waiting)}."
    if runs.unbegun or runs.running or runs.waiting:
        yield (
            "- Services, schedules and tasks whose `retry` covers interruptions start again, even "
            "if they were stopped or finished after the backup. Look at `skerry ps`."
        )


def _some(names: list[str]) -> str:
    more = len(names) - RUNS_SHOWN
    return ", ".join(names[:RUNS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
