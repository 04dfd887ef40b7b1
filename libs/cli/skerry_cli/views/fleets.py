"""Fleets and their instances."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from skerry.fleets.v1.fleets_pb2 import Fleet, Instance, InstanceStatus
from skerry.fleets.v1.spec_pb2 import Runtime
from skerry_cli.output import Screen
from skerry_cli.views.layout import Row, fields, table
from skerry_cli.views.offers import rented_as
from skerry_cli.views.specs import nodes
from skerry_cli.views.values import age, cost, elapsed, local_time, status, word


def fleets_table(fleets: Sequence[Fleet], now: datetime, screen: Screen) -> Iterator[str]:
    headings = ["NAME", "INSTANCES", "JOBS", "GPUS", "CPUS", "MEMORY", "PRICE/H", "AGE"]
    rows = [
        Row(
            [each.name, _census(each), *_usage(each.instances), age(each.create_time, now)],
            each.message,
        )
        for each in fleets
    ]
    return table(headings, rows, screen)


def fleet_details(fleet: Fleet, now: datetime, screen: Screen) -> Iterator[str]:
    yield from fields(
        [
            ("Name", fleet.name),
            ("ID", fleet.id),
            ("Created", f"{local_time(fleet.create_time)} ({age(fleet.create_time, now)} ago)"),
            ("Instances", _census(fleet)),
            ("Message", fleet.message),
        ],
        screen,
    )
    rows = [
        Row(
            [each.name, status(InstanceStatus, each.status), *_usage([each])],
            _about(each) + _release(each, now),
        )
        for each in fleet.instances
    ]
    if rows:
        yield ""
        headings = ["INSTANCE", "STATUS", "JOBS", "GPUS", "CPUS", "MEMORY", "PRICE/H"]
        yield from table(headings, rows, screen)
    ailing = [
        Row([each.name, gpu.id], gpu.problem)
        for each in fleet.instances
        for gpu in each.gpus
        if gpu.problem
    ]
    if ailing:
        yield ""
        yield from table(["INSTANCE", "GPU THAT TAKES NO WORK"], ailing, screen)


def instance_line(instance: Instance) -> str:
    about = _about(instance)
    return f"{instance.name}: {word(InstanceStatus, instance.status)}" + (
        f" ({about})" if about else ""
    )


def _about(instance: Instance) -> str:
    models = Counter(
        f"{gpu.name} {gpu.memory_gb:g}GB" if gpu.memory_gb else gpu.name for gpu in instance.gpus
    )
    runtime = word(Runtime, instance.runtime) if instance.runtime and instance.address else ""
    gpus = [f"{count} x {model}" for model, count in models.items()]
    traits = [rented_as(instance.offer), instance.address, *gpus, runtime]
    return ": ".join(filter(None, [", ".join(filter(None, traits)), instance.message]))


def _release(instance: Instance, now: datetime) -> str:
    if not instance.HasField("release_time"):
        return ""
    return f"; given back in {elapsed(instance.release_time.ToDatetime(UTC) - now)} if still idle"


def _census(fleet: Fleet) -> str:
    counts = Counter(word(InstanceStatus, instance.status) for instance in fleet.instances)
    census = ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"
    if fleet.deleting:
        return f"{census} (deleting)"
    return f"{census} (nodes {nodes(fleet.nodes)})" if fleet.HasField("nodes") else census


def _usage(instances: Sequence[Instance]) -> list[str]:
    """Jobs, GPUs, CPUs and memory as held out of all, and the price."""
    cpus = [(each.allocated.cpus, each.total.cpus) for each in instances]
    memory = [(each.allocated.memory_gb, each.total.memory_gb) for each in instances]
    prices = [each.price_usd for each in instances]
    return [
        str(sum(each.job_count for each in instances)),
        _share([(each.allocated.gpus, each.total.gpus) for each in instances]),
        _share(cpus),
        f"{_share(memory)}GB",
        cost(str(sum(map(Decimal, prices))) if all(prices) else ""),
    ]


def _share(parts: Sequence[tuple[float, float]]) -> str:
    held, total = sum(part for part, _ in parts), sum(whole for _, whole in parts)
    return f"{round(held, 1):g}/{round(total, 1):g}"
