"""Which attempt of each job is running, and where, as the hosts tell it."""

from dataclasses import dataclass

from skerry.gateway.v1.internal_pb2 import AttemptLabels

# Project, run name, replica and node.
Job = tuple[str, str, int, int]


@dataclass(frozen=True)
class RunningAttempt:
    instance_id: str
    attempt_id: str
    is_local: bool
    socket: str = ""  # Its path on the host, for a gateway that does not hold the host.


class RunningAttempts:
    def __init__(self) -> None:
        # A job has several while a host that was lost still runs an earlier one.
        self._start_times: dict[Job, dict[RunningAttempt, int]] = {}
        self._by_instance: dict[str, dict[RunningAttempt, Job]] = {}

    def find(self, job: Job) -> RunningAttempt | None:
        times = self._start_times.get(job, {})
        return max(times, key=times.__getitem__, default=None)

    def start_time(self, job: Job, attempt: RunningAttempt) -> int:
        return self._start_times[job][attempt]

    def has_any_on(self, instance_id: str) -> bool:
        return bool(self._by_instance.get(instance_id))

    def add(self, attempt: RunningAttempt, labels: AttemptLabels, start_time: int) -> None:
        self.discard(attempt)
        job = (labels.project, labels.run_name, labels.replica, labels.node)
        self._start_times.setdefault(job, {})[attempt] = start_time
        self._by_instance.setdefault(attempt.instance_id, {})[attempt] = job

    def discard(self, attempt: RunningAttempt) -> None:
        if job := self._by_instance.get(attempt.instance_id, {}).pop(attempt, None):
            del self._start_times[job][attempt]
            if not self._start_times[job]:
                del self._start_times[job]

    def forget_host(self, instance_id: str) -> None:
        for attempt in list(self._by_instance.get(instance_id, ())):
            self.discard(attempt)
        self._by_instance.pop(instance_id, None)
