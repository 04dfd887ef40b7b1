"""What a host is told in order to start an attempt."""

from collections.abc import Sequence
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

from skerry.gateway.v1.internal_pb2 import Start
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.times import to_duration
from skerry_runs.model import Task

DEFAULT_STOP_DURATION = timedelta(minutes=5)
LOOPBACK = "127.0.0.1"


def start_of(task: Task, spec: RunSpec, log_limit: int) -> Start:
    default_stop = to_duration(DEFAULT_STOP_DURATION)
    return Start(
        script=script_of(spec.commands),
        env={**spec.env, **_own_variables(task)},
        working_dir=spec.working_dir,
        max_duration=_limit(spec.max_duration) if spec.HasField("max_duration") else None,
        stop_duration=_limit(spec.stop_duration)
        if spec.HasField("stop_duration")
        else default_stop,
        log_limit_bytes=log_limit,
    )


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


def _limit(duration: Duration) -> Duration | None:
    return None if duration.seconds < 0 else duration


def _own_variables(task: Task) -> dict[str, str]:
    shared_with_dstack = {
        "RUN_NAME": task.run.name,
        "RUN_ID": task.run.id,
        "GPUS_NUM": "0",
        "GPUS_PER_NODE": "0",
        "NODE_RANK": str(task.job.node),
        "NODES_NUM": "1",
        "NODES_IPS": LOOPBACK,
        "MASTER_NODE_IP": LOOPBACK,
    }
    own = {"ATTEMPT": str(task.attempt.number), "REPLICA": str(task.job.replica)}
    return {
        **{f"DSTACK_{name}": value for name, value in shared_with_dstack.items()},
        **{f"SKERRY_{name}": value for name, value in (shared_with_dstack | own).items()},
        "CUDA_VISIBLE_DEVICES": "",  # A job that holds no GPU sees none.
    }
