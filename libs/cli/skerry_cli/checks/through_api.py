"""Checks of the services and of the client's project, made with public calls."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

from skerry import (
    AuthenticationError,
    Client,
    NotFoundError,
    PermissionDeniedError,
    SkerryError,
    UnavailableError,
)
from skerry.fleets.v1 import fleets_pb2 as fleets
from skerry.metering.v1.budgets_pb2 import BUDGET_ACTION_WARN, Budget
from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry.runs.v1.runs_pb2 import RUN_STATUS_QUEUED
from skerry_cli.checks.examination import Check, Finding, failed, ok, skipped, warning
from skerry_cli.views.values import age, cost, counted, local_time, word

MOST_RUNS = 2000
STALE_AFTER = timedelta(days=2)
NEARLY_SPENT_PERCENT = 80
_OUT_OF_WORK = (fleets.INSTANCE_STATUS_UNREACHABLE, fleets.INSTANCE_STATUS_UNHEALTHY)
# `token` and `role` report these.
_REFUSALS = (AuthenticationError, PermissionDeniedError, NotFoundError)


def checks(client: Client) -> list[Check]:
    calls: dict[str, Callable[[], object]] = {
        "agent-gateway": client.get_current_user,
        "runs": lambda: next(client.list_runs(active_only=True), None),
        "fleets": lambda: next(client.list_fleets(), None),
        "offers": lambda: client.list_offers(limit=1),
        "metering": client.list_budgets,
    }
    looks = [
        ("instances", instances, "fleets"),
        ("backends", backends, "fleets"),
        ("catalogs", catalogs, "offers"),
        ("queue", queue, "runs"),
        ("budgets", budgets, "metering"),
    ]
    return [
        *(Check(n, partial(_answers, n, call), "tls", _if_down(n)) for n, call in calls.items()),
        *(
            Check(name, partial(_if_allowed, look, client), service, _if_down(service))
            for name, look, service in looks
        ),
    ]


def _if_down(service: str) -> str:
    return f"On the server, see whether {service} runs, and read its log."


def _answers(service: str, call: Callable[[], object]) -> Finding:
    try:
        call()
    except _REFUSALS:
        return ok("It answers, though with a refusal.")
    except UnavailableError as error:
        return failed("It does not answer.", _if_down(service), [error.message])
    except SkerryError as error:
        return failed("It answers with an error.", _if_down(service), [error.message])
    return ok("It answers.")


def _if_allowed(look: Callable[[Client], Finding], client: Client) -> Finding:
    try:
        return look(client)
    except _REFUSALS:
        return skipped(f"This token may not see project {client.project}.")


def instances(client: Client) -> Finding:
    listed = list(client.list_fleets())
    hosts = [(f"{one.name} in fleet {f.name}", one) for f in listed for one in f.instances]
    broken = [
        f"{name} is {word(fleets.InstanceStatus, one.status)}. {one.message}"
        for name, one in hosts
        if one.status in _OUT_OF_WORK
    ]
    lacking = [f"Fleet {one.name}: {one.message}" for one in listed if one.message]
    lacking += [f"A GPU of {n}: {g.problem}" for n, one in hosts for g in one.gpus if g.problem]
    if broken:
        return failed(
            f"{len(broken):,} of {counted(len(hosts), 'instance')} cannot take work.",
            "Mend each as it says, or give it up: `skerry fleet delete NAME --instance I --force`.",
            broken + lacking,
        )
    if lacking:
        return warning("Some capacity is missing.", "See `skerry fleet get NAME`.", lacking)
    if not listed:
        remedy = "Apply one with `skerry apply -f FILE`."
        return warning(f"Project {client.project} has no fleet, so nothing can run.", remedy)
    return ok(f"{counted(len(hosts), 'instance')} in {counted(len(listed), 'fleet')}.")


def backends(client: Client) -> Finding:
    listed = client.list_backends()

    def those(health: int) -> list[str]:
        return [f"{one.name}: {one.message}" for one in listed if one.health == health]

    if failing := those(fleets.BACKEND_HEALTH_FAILING):
        return failed(
            f"{len(failing)} of {counted(len(listed), 'backend')} cannot be used.",
            "Mend each as it says. A change to the server's config.yml needs a restart.",
            failing,
        )
    if unknown := those(fleets.BACKEND_HEALTH_UNKNOWN):
        return warning("Some have not been heard from.", "Look again in a minute.", unknown)
    return ok(f"{counted(len(listed), 'backend')}, and none is failing.")


def catalogs(client: Client) -> Finding:
    listed, now = client.list_offers(limit=1).catalogs, datetime.now(UTC)
    flaws = [f"{one.backend}: {flaw}" for one in listed if (flaw := _flaw_of(one, now))]
    remedy = "Mend each one's source. It is read again by itself."
    if any(one.error and not one.HasField("fetch_time") for one in listed):
        return failed("A backend has no prices.", remedy, flaws)
    if flaws:
        return warning("Some prices may be out of date or missing.", remedy, flaws)
    return ok(f"{counted(len(listed), 'catalog')}, and none is stale.")


def _flaw_of(catalog: CatalogStatus, now: datetime) -> str:
    if not catalog.HasField("fetch_time"):
        return f"it has never been read. {catalog.error}".strip()
    if catalog.error or now - catalog.fetch_time.ToDatetime(UTC) > STALE_AFTER:
        return f"its prices are {age(catalog.fetch_time, now)} old. {catalog.error}".strip()
    if catalog.bad_rows:
        return f"{counted(catalog.bad_row_count, 'row')} left out, such as {catalog.bad_rows[0]}"
    return catalog.stock_error


def queue(client: Client) -> Finding:
    runs, now = list(islice(client.list_runs(active_only=True), MOST_RUNS)), datetime.now(UTC)
    among = f"the newest {MOST_RUNS:,} runs" if len(runs) == MOST_RUNS else None
    among = among or counted(len(runs), "active run")
    queued = [
        f"{run.name}, applied {age(run.create_time, now)} ago: {run.message}"
        for run in reversed(runs)
        if run.status == RUN_STATUS_QUEUED
    ]
    if queued:
        remedy = "`skerry explain RUN` says what each fleet lacks."
        return warning(f"{len(queued):,} of {among} must wait.", remedy, queued)
    return ok(f"{among[0].upper()}{among[1:]}, and none is queued.")


def budgets(client: Client) -> Finding:
    listed = client.list_budgets()
    near = [one for one in listed if one.percent_reached >= NEARLY_SPENT_PERCENT]
    near.sort(key=lambda one: not _blocks(one))
    remedy = "Apply it with a higher `limit`, delete it, or wait for its next period."
    if any(_blocks(one) for one in near):
        return failed("A spent budget holds new work back.", remedy, map(_standing, near))
    if near:
        return warning("A budget is spent, or nearly so.", remedy, map(_standing, near))
    return ok(f"{counted(len(listed), 'budget')}, and none is near its limit.")


def _blocks(budget: Budget) -> bool:
    return budget.percent_reached >= 100 and budget.spec.action != BUDGET_ACTION_WARN


def _standing(budget: Budget) -> str:
    whose = f" (for {budget.spec.user})" if budget.spec.user else ""
    return (
        f"{budget.name}{whose}: {cost(budget.spent_usd)} of {cost(budget.spec.limit_usd)}, "
        f"until {local_time(budget.period_end_time)}"
    )
