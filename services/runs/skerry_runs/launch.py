"""What a host is told in order to start an attempt."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.gateway.v1.internal_pb2 import AttemptLabels, Input, Serving, Start, Watch
from skerry.runs.v1.spec_pb2 import IfExists, RunSpec, RunType
from skerry_chassis.times import to_duration
from skerry_runs.containers import Images, container_of
from skerry_runs.model import Attempt, Task
from skerry_runs.probes import checks_of
from skerry_runs.resolution import Resolver
from skerry_spec.inputs import destination

DEFAULT_STOP_DURATION = Duration(seconds=300)
STAY_UP = "while :; do sleep 86400 & wait $!; done"
LOOPBACK = "127.0.0.1"


def start_of(
    task: Task,
    spec: RunSpec,
    secrets: Mapping[str, str],
    images: Images,
    nodes: Sequence[Grant] = (),
) -> Start:
    """`nodes` are the grants of all its nodes, if it has several."""
    grant, resolver = Grant.FromString(task.attempt.packed_grant), Resolver(secrets)
    env = {name: resolver.resolve(value) for name, value in spec.env.items()}
    is_service = spec.type == RunType.RUN_TYPE_SERVICE
    run, job = task.run, task.job
    return Start(
        labels=AttemptLabels(
            project=run.project, run_name=run.name, replica=job.replica, node=job.node
        ),
        script=_script(spec),
        shell=spec.shell,
        env=env | _own_variables(task, grant, nodes),
        working_dir=spec.working_dir,
        max_duration=_limit(spec.max_duration) if spec.HasField("max_duration") else None,
        stop_duration=stop_limit(spec),
        inactivity_duration=_limit(spec.inactivity_duration)
        if spec.HasField("inactivity_duration")
        else None,
        inputs=_inputs(spec),
        container=container_of(spec, grant, resolver, images) if grant.container else None,
        python="" if grant.container else spec.python,
        nvcc=spec.nvcc and not grant.container,
        gpus=grant.gpus,
        gated=bool(nodes),
        paid_for=_paid_for(task.attempt),
        watch=_watch(spec),
        serving=Serving(port=spec.port.container_port, checks=checks_of(spec))
        if is_service
        else None,
    )


def stop_limit(spec: RunSpec) -> Duration | None:
    return _limit(spec.stop_duration) if spec.HasField("stop_duration") else DEFAULT_STOP_DURATION


def _paid_for(attempt: Attempt) -> Duration | None:
    if attempt.deadline is None or attempt.start_time is None:
        return None
    return to_duration(max(timedelta(), attempt.deadline - attempt.start_time))


def _watch(spec: RunSpec) -> Watch | None:
    if not (spec.HasField("metrics") or spec.HasField("utilization_policy")):
        return None
    return Watch(
        metrics_port=spec.metrics.port,
        metrics_path=spec.metrics.path or "/metrics",
        idle_percent=spec.utilization_policy.min_gpu_utilization,
        idle_ms=spec.utilization_policy.time_window.ToMilliseconds(),
    )


def _script(spec: RunSpec) -> str:
    if spec.type == RunType.RUN_TYPE_DEV_ENVIRONMENT:
        return script_of([*spec.init, STAY_UP])
    return "" if spec.entrypoint else script_of(spec.commands)


def uploads_of(spec: RunSpec) -> set[str]:
    return {one.upload for one in _inputs(spec) if one.upload}


def script_of(commands: Sequence[str]) -> str:
    """One shell runs the commands in order, and exits with the code of the first that fails.

    Each is parsed alone, by `eval`, so that a comment, a trailing `&` or a stray quote in one
    cannot reach into the next. Its status is tested on a line of its own, because the shell
    ignores a command's `set -e` on the left of `||`.
    """
    check = "case $? in 0) ;; *) exit ;; esac"
    return "".join(f"eval {_quote(command)}\n{check}\n" for command in commands)


def _quote(text: str) -> str:
    # The space keeps `eval` from taking a leading dash for an option.
    return "' " + text.replace("'", "'\\''") + "'"


def _inputs(spec: RunSpec) -> list[Input]:
    repos = [
        Input(
            path=destination(spec, repo),
            if_exists="skip" if repo.if_exists == IfExists.IF_EXISTS_SKIP else "error",
            upload=repo.upload,
            url=repo.url,
            branch=repo.branch,
            hash=repo.hash,
        )
        for repo in spec.repos
    ]
    files = [
        Input(path=destination(spec, one), if_exists="replace", upload=one.upload)
        for one in spec.files
    ]
    return repos + files


def _limit(duration: Duration) -> Duration | None:
    return None if duration.seconds < 0 else duration


def _own_variables(task: Task, grant: Grant, nodes: Sequence[Grant]) -> dict[str, str]:
    addresses = [one.address for one in nodes] or [LOOPBACK]
    shared_with_dstack = {
        "RUN_NAME": task.run.name,
        "RUN_ID": task.run.id,
        "GPUS_NUM": str(sum(len(one.gpus) for one in nodes or [grant])),
        "GPUS_PER_NODE": str(len(grant.gpus)),
        "NODE_RANK": str(task.job.node),
        "NODES_NUM": str(len(addresses)),
        "NODES_IPS": "\n".join(addresses),
        "MASTER_NODE_IP": addresses[0],
    }
    own = {"ATTEMPT": str(task.attempt.number), "REPLICA": str(task.job.replica)}
    return {
        **{f"DSTACK_{name}": value for name, value in shared_with_dstack.items()},
        **{f"SKERRY_{name}": value for name, value in (shared_with_dstack | own).items()},
    }
