"""What a host is told in order to start an attempt."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration
from skerry_spec.inputs import destination
from skerry_spec.references import resolve_secrets

from skerry.gateway.v1.internal_pb2 import Input, Start
from skerry.runs.v1.spec_pb2 import IfExists, RunSpec
from skerry_chassis.times import to_duration
from skerry_runs.model import Task

DEFAULT_STOP_DURATION = timedelta(minutes=5)
MAX_SECRET_TEXT = 2**20
LOOPBACK = "127.0.0.1"


class CannotStart(Exception):
    """The message says why, and what to do."""


def start_of(task: Task, spec: RunSpec, secrets: Mapping[str, str]) -> Start:
    default_stop = to_duration(DEFAULT_STOP_DURATION)
    return Start(
        script=script_of(spec.commands),
        env={**_resolve(spec.env, secrets), **_own_variables(task)},
        working_dir=spec.working_dir,
        max_duration=_limit(spec.max_duration) if spec.HasField("max_duration") else None,
        stop_duration=_limit(spec.stop_duration)
        if spec.HasField("stop_duration")
        else default_stop,
        inputs=_inputs(spec),
    )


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


class _Metered(dict[str, str]):
    """Secrets that count what is taken, since a short spec can refer to a long one very often."""

    taken = 0

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise CannotStart(f"The secret {name} was deleted. Set it and apply the file again.")
        self.taken += len(value := super().__getitem__(name))
        if self.taken > MAX_SECRET_TEXT:
            raise CannotStart("Its secrets come to more than 1 MiB. Pass that much in `files`.")
        return value


def _resolve(env: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    metered = _Metered(secrets)
    return {name: resolve_secrets(value, metered) for name, value in env.items()}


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
