"""Gathers the evidence of a round, once the world is at rest."""

import math

import psutil

from tests.soak.evidence import Evidence, Footprint, Span, Start, Told
from tests.soak.faults import Harm
from tests.soak.world import PARTS, RENTED

_SPANS = """
SELECT id::text, instance_id::text, run_id::text, (extract(epoch FROM start_time) * 1e6)::bigint,
    (extract(epoch FROM end_time) * 1e6)::bigint, rate_nanos, share_ppb
FROM metering.spans
"""


def gather(world, users, history, earlier_runs, footprints_before):
    """`history` has the round's faults, each with the time at which it began."""

    def harming(harm):
        return [(began, fault) for began, fault in history if harm & fault.kind.harm]

    runs = [run for run in world.client.list_runs() if run.id not in earlier_runs]
    return Evidence(
        orders=users.orders,
        requests=users.requests,
        struck_hosts={fault.target: began for began, fault in reversed(harming(Harm.JOBS))},
        full_hosts={fault.target for _, fault in harming(Harm.OUTPUT)},
        requests_at_risk_from=min((began for began, _ in harming(Harm.REQUESTS)), default=math.inf),
        killed={fault.target for _, fault in history if fault.kind.is_fatal},
        starts=read_starts(world.records, world.agents),
        leftovers=leftovers(world),
        machines=sorted(world.provider.machines()),
        sightings=dict(world.sightings.times),
        most_machines=world.sightings.most,
        runs=runs,
        attempts=[told for run in runs for told in _attempts_of(world, run)],
        spans=[Span(*row) for row in world.system.sql(_SPANS)],
        audit=list(world.client.verify_costs().differences),
        errors=world.system.logged_errors() + _agents_errors(world),
        footprints_before=footprints_before,
        footprints=footprints(world),
    )


def read_starts(records, agents):
    hosts = {str(agent.folder): name for name, agent in agents.items()}
    starts = []
    for path in records.glob("*.notes"):
        start, output = Start(path.name.partition(".")[0]), path.with_suffix(".output")
        start.output = output.read_bytes() if output.exists() else b""
        for line in path.read_text().splitlines():
            match line.split(" ", 1):
                case "agent", folder:
                    start.host = hosts.get(folder, RENTED)
                case "run", name:
                    start.run = name
                case "alive", seconds:
                    start.alive.append(float(seconds))
                case "gpu", gpu:
                    start.gpus.append(gpu)
                case "clash", gpu:
                    start.clashes.append(gpu)
                case "exit", code:
                    start.exit_code = int(code)
        starts.append(start)
    return starts


def leftovers(world):
    """What only work in progress needs."""
    found = [f"ssh master {one.pid}" for one in world.masters()]
    for name, agent in world.agents.items():
        found += [f"runner {one.pid} on {name}" for one in agent.runners()]
        found += [f"journal {one} on {name}" for one in agent.journals()]
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("RECORDS") == str(world.records):
            found.append(f"job process {process.pid}")
    return found


def footprints(world):
    found = {part: world.processes_of(part)[:1] for part in (*PARTS, "supervisor")}
    found |= {f"the shim of {name}": agent.shims() for name, agent in world.agents.items()}
    found |= {f"the forker of {name}": agent.forkers() for name, agent in world.agents.items()}
    return {name: _footprint(one.pid) for name, some in found.items() for one in some}


def _footprint(pid):
    process = psutil.Process(pid)
    memory = process.memory_info()
    # Without mapped files, whose pages come and go as the kernel likes.
    return Footprint(process.num_fds(), round((memory.rss - memory.shared) / 2**20, 1), pid)


def _attempts_of(world, run):
    oldest_first = reversed(list(world.client.list_events(run.id)))
    last_events = {one.attempt_id: one.time.ToMicroseconds() / 1e6 for one in oldest_first}
    for job in world.client.list_jobs(run.id):
        where = {"replica": job.replica, "node": job.node}
        for attempt in world.client.list_attempts(run.id, **where):
            chunks = list(world.client.stream_logs(run.id, attempt=attempt.number, **where))
            host = RENTED if attempt.fleet == RENTED else world.instances.get(attempt.instance, "")
            is_first = (job.node, attempt.number) == (0, 1)
            yield Told(run.name, host, attempt, chunks, is_first, last_events.get(attempt.id, 0))


def _agents_errors(world):
    logs = {name: agent.folder / "shim.log" for name, agent in world.agents.items()}
    return [
        f"{name}: {log.read_text()}" for name, log in logs.items() if "Traceback" in log.read_text()
    ]
