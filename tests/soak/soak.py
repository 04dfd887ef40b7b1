"""Rounds of work and faults. After each the world must come to rest by itself, and is checked."""

import contextlib
import heapq
import itertools
import time
from collections import Counter

import httpx

from skerry.errors import UnavailableError
from skerry.runs.v1 import runs_pb2 as api
from tests.soak import checks, plan, witnesses
from tests.soak.workloads import WORKLOADS, Users
from tests.soak.world import RENTED
from tests.support.serving import http_client, live, ready
from tests.support.waiting import PATIENCE

FAULTS_PER_ROUND = 25


class Soak:
    def __init__(self, world, seed, pace):
        self._world, self._seed, self._pace = world, seed, pace
        self._runs, self._footprints = set(), {}
        self.diary, self.tally, self.faults = [], Counter(), Counter()

    def run(self, count, first_round=1):
        try:
            self._round(0, self._warm_up)
            for number in itertools.count(first_round):
                if not (quota := min(FAULTS_PER_ROUND, count - self.faults.total())):
                    break
                self._round(number, self._inflict, number, quota)
        except BaseException as failure:
            failure.add_note("\n".join([f"Seed {self._seed}, after:", *self.diary]))
            raise

    def _round(self, number, act, *arguments):
        self._note(f"round {number}")
        with Users(self._world) as users:
            users.begin("rollout", number)
            users.begin_talkers()
            _await(lambda: self._unserved(users))
            users.begin_load()
            history = act(users, *arguments)
            self._note("all faults are over")
            _await(lambda: self._unserved(users))
            users.end_load()
            users.stop_what_is_endless()
            _await(lambda: self._unrest(users))
            _await(lambda: self._examine(users, history))
        self._close_round(number)

    def _warm_up(self, users):
        """So that what is loaded on first use is not taken for growth."""
        for seed, workload in enumerate(WORKLOADS):
            users.begin(workload, seed)
        return []

    def _inflict(self, users, number, quota):
        """Returns the faults that hit, each with the time at which it began."""
        history, endings, origin = [], [], time.monotonic()

        def wait_for(moment):
            nonlocal origin
            time.sleep(max(0, origin + moment - time.monotonic()))
            origin = time.monotonic() - moment  # A slow step delays the rest, and crowds none.

        def lift(until):
            while endings and endings[0][0] <= until:
                moment, _, lasting = heapq.heappop(endings)
                wait_for(moment)
                lasting.close()

        with contextlib.ExitStack() as unlifted:
            for index, step in enumerate(plan.steps(self._seed, number, self._pace)):
                lift(step.time)
                wait_for(step.time)
                if isinstance(step, plan.Work):
                    users.begin(step.workload, step.seed)
                    continue
                began, lasting = time.time(), unlifted.enter_context(contextlib.ExitStack())
                heapq.heappush(endings, (step.time + step.seconds, index, lasting))
                if lasting.enter_context(step.kind.inflict(self._world, step.target, step.pick)):
                    history.append((began, step))
                    self.faults[step.kind.name, step.target] += 1
                    self._note(str(step))
                if len(history) == quota:
                    break
            lift(float("inf"))
        return history

    def _unserved(self, users):
        """Until the last version that was applied has replaced all others, and answers."""
        if users.is_rolling_out():
            return ["a rollout has not been acknowledged"]
        run = self._world.client.get_run(users.service)
        is_complete = run.service.rollout == api.ROLLOUT_STATE_COMPLETE
        if not (is_complete and len(live(run)) == len(ready(run)) == run.service.desired_replicas):
            return [f"{run.name} has not settled: {run}"]
        with http_client(self._world.client.token) as http:
            try:
                version = users.ask(http)
            except httpx.HTTPError as error:
                return [f"{run.name} does not answer: {error!r}"]
        return [] if version == f"v{users.version}" else [f"{version} answers for {run}"]

    def _unrest(self, users):
        client = self._world.client
        return (
            # Users first, since one that is waiting may yet apply a run.
            [f"a user is waiting: {call}" for call in users.waiting()]
            or [f"{run.name} is active: {run}" for run in client.list_runs(active_only=True)]
            or [
                f"{fleet.name} is not at rest: {one}"
                for fleet in client.list_fleets()
                for one in fleet.instances
                if fleet.name == RENTED or one.job_count or not one.reachable
            ]
            or witnesses.leftovers(self._world)
        )

    def _examine(self, users, history):
        self.evidence = witnesses.gather(self._world, users, history, self._runs, self._footprints)
        wrong = checks.problems(self.evidence, checks.AT_ONCE)
        assert not wrong, "\n".join(wrong[:20])
        return checks.problems(self.evidence)

    def _close_round(self, number):
        evidence = self.evidence
        self._runs |= {run.id for run in evidence.runs}
        for part, footprint in evidence.footprints.items():
            if part not in self._footprints or self._footprints[part].pid != footprint.pid:
                self._footprints[part] = footprint
        for path in [*self._world.records.glob("*.notes"), *self._world.records.glob("*.output")]:
            path.unlink()
        reasons = Counter(told.attempt.reason for told in evidence.attempts)
        self.tally += Counter(
            runs=len(evidence.runs),
            starts=len(evidence.starts),
            interrupted=reasons[api.ATTEMPT_REASON_INTERRUPTED],
            gaps=sum(bool(one.dropped_bytes) for told in evidence.attempts for one in told.chunks),
            requests=len(evidence.requests),
            failed_requests=sum(bool(one.failure) for one in evidence.requests),
        )
        self.tally["machines"] = len(evidence.sightings)
        self._note(f"round {number} passed. So far: {dict(self.tally)}")
        print({part: tuple(footprint) for part, footprint in evidence.footprints.items()})

    def _note(self, text):
        now = time.time()
        self.diary.append(f"{time.strftime('%T', time.gmtime(now))}.{int(now % 1 * 10)} {text}")
        print(self.diary[-1], flush=True)


def _await(look):
    """Until it finds nothing wrong. Most of what it looks at catches up after the faults."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            wrong = look()
        except UnavailableError as error:
            wrong = [str(error)]
        if not wrong:
            return
        assert time.monotonic() < deadline, "\n".join(wrong[:20])
        time.sleep(0.3)
