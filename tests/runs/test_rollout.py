"""A service steered through every order of events, with a clock that the test moves."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import skerry_spec
from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant
from skerry.gateway.v1.internal_pb2 import AttemptReport, ExitCause
from skerry.gateway.v1.routes_pb2 import TrafficReport
from skerry_chassis.times import to_timestamp
from skerry_runs import progress, replicas, revising, rollout, serving, victims
from skerry_runs.crew import Crew
from skerry_runs.model import Rollout, Run, Service, Status
from skerry_runs.serving import Serving

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def spec_of(**keys):
    document = {"type": "service", "port": "auto", "commands": ["serve"], **keys}
    return skerry_spec.read_text(yaml.safe_dump(document), "service", {})[0].spec


class World:
    """The real decisions. Hosts, fleets and the gateway are the test's to play."""

    def __init__(self, **keys):
        self.spec = spec_of(**keys)
        run = Run("r", "main", "web", "me", self.spec.type, 1, NOON, steered=True)
        self.crew = Crew(run, NOON, service=revising.with_spec(Service("r"), self.spec))
        self.broken = set()
        self.steer()

    @property
    def goal(self):
        crew = self.crew
        return rollout.goal_of(crew.run.revision, crew.service.desired, self.spec.rollout)

    def census(self):
        return replicas.census(self.crew)

    def apply(self, is_new=True, **keys):
        crew, self.spec = self.crew, spec_of(**keys)
        if is_new:
            number = crew.service.latest_revision + 1
            rolling = revising.with_rollout(crew.service, crew.run.revision)
            crew.service = replace(rolling, latest_revision=number)
            crew.run = replace(crew.run, revision=number)
        crew.service = revising.with_spec(crew.service, self.spec)
        self.steer()

    def steer(self):
        crew, before = self.crew, self.census()
        crew.due_time = None
        step = Serving(crew, crew.service, self.spec)
        if failure := step.review():
            step.service = revising.with_rollout(step.service, crew.run.revision, failure)
            crew.run = replace(crew.run, revision=step.service.fallback_revision)
        step.act(victims.choose(step.plan(), {}))
        crew.service = step.service
        if not crew.run.outcome:
            self.check(before, self.census())
        if crew.due_time == crew.now:
            self.steer()

    def check(self, before, after):
        goal = self.goal
        was_ready, is_ready = (sum(one.ready for one in some) for some in (before, after))
        assert is_ready >= min(was_ready, goal.ready_floor), "the ready floor"
        is_mixed = any(one.revision != goal.revision for one in after)
        if is_mixed and {one.id for one in after} - {one.id for one in before}:
            assert len(after) <= goal.count + goal.surge, "the surge"
        assert sum(one.revision == goal.revision and not one.leaving for one in after) <= goal.count

    def active(self):
        return [task for task in self.crew if task.attempt.is_active]

    def hear(self, task, **news):
        now = self.crew.now
        report = AttemptReport(instance_id="i", start_time=to_timestamp(now), **news)
        self.crew.put(progress.host_reported(replace(task, run=self.crew.run), report, now))

    def probe(self, task, **streak):
        self.hear(task, port=1, probe_version=task.attempt.probe_version + 1, probes=[streak])

    def end(self, task, cause=ExitCause.EXIT_CAUSE_EXITED):
        self.hear(task, exit={"cause": cause, "code": 1, "time": to_timestamp(self.crew.now)})

    def advance(self, task):
        """Let the next thing happen to it, and return whether there was any."""
        attempt, crew = task.attempt, self.crew
        if not attempt.instance_id:
            grant = Grant(instance_id="i", start_time=to_timestamp(crew.now))
            update = AllocationUpdate(granted=grant)
            crew.put(progress.allocation_changed(task, update, crew.now))
        elif attempt.status is Status.STOPPING:
            self.end(task, ExitCause.EXIT_CAUSE_STOPPED)
        elif attempt.leave_time:
            serving.note_traffic(crew, TrafficReport(drained=[attempt.id]))
        elif attempt.revision in self.broken:
            self.end(task)
        elif not attempt.healthy:
            self.probe(task, passes=1)
        elif not attempt.routed:
            serving.note_traffic(crew, TrafficReport(routed=[attempt.id]))
        else:
            return False
        return True

    def wait(self, seconds):
        self.crew.now += timedelta(seconds=seconds)
        self.steer()

    def settle(self):
        """Only the time that steering itself asks for passes."""
        for _ in range(300):
            if not [task for task in self.active() if self.advance(task)]:
                if self.crew.due_time is None:
                    return
                self.crew.now = self.crew.due_time
            self.steer()
        raise AssertionError("it never ends")


ALLOWANCES = st.sampled_from([(1, 0), ("25%", 0), (0, 1), (0, "10%"), (2, 2), ("100%", "50%")])
KEYS = st.builds(
    lambda count, pair: {"replicas": count, "rollout": dict(zip(NAMES, pair, strict=True))},
    st.integers(0, 6),
    ALLOWANCES,
)
NAMES = ("max_surge", "max_unavailable")
WHICH = st.integers(0, 11)


class Rollouts(RuleBasedStateMachine):
    @initialize(keys=KEYS)
    def start(self, keys):
        self.world = World(**{**keys, "replicas": keys["replicas"] or 1})
        self.world.settle()

    @rule(keys=KEYS, is_new=st.booleans(), is_broken=st.booleans())
    def apply(self, keys, is_new, is_broken):
        if is_new and is_broken:
            self.world.broken.add(self.world.crew.service.latest_revision + 1)
        self.world.apply(is_new, **keys)

    @precondition(lambda self: self.world.active())
    @rule(some=st.lists(WHICH, min_size=1, max_size=12))
    def go_on(self, some):
        for which in some:
            if active := self.world.active():
                self.world.advance(active[which % len(active)])
                self.world.steer()

    @rule(which=WHICH, is_fatal=st.booleans())
    def mishap(self, which, is_fatal):
        if running := [one for one in self.world.active() if one.attempt.healthy]:
            task = running[which % len(running)]
            self.world.end(task) if is_fatal else self.world.probe(task, failures=3)
            self.world.steer()

    @rule(seconds=st.sampled_from([1, 10, 700]))
    def wait(self, seconds):
        self.world.wait(seconds)

    def teardown(self):
        world = getattr(self, "world", None)
        if world and not world.crew.run.outcome:
            world.settle()
            run, service = world.crew.run, world.crew.service
            assert service.rollout is Rollout.COMPLETE, "every rollout ends"
            states = [(one.revision, one.ready) for one in world.census()]
            assert states == [(run.revision, True)] * service.desired


def explore():
    run_state_machine_as_test(Rollouts, settings=settings(max_examples=200, stateful_step_count=25))


def test_the_surge_and_the_ready_floor_hold_and_every_rollout_ends():
    explore()


@pytest.mark.parametrize(
    ("flaw", "rule_broken"),
    [({"surge": 99}, "the surge"), ({"unavailable": 99}, "the ready floor")],
)
def test_a_planner_that_ignores_a_bound_is_caught(monkeypatch, flaw, rule_broken):
    plan = rollout.plan
    monkeypatch.setattr(rollout, "plan", lambda goal, some: plan(replace(goal, **flaw), some))
    world = World(replicas=4)
    world.settle()

    with pytest.raises(AssertionError, match=rule_broken):
        world.apply(replicas=4)


def warming(world, seconds):
    for _ in range(seconds // 10):
        for task in world.active():
            if not task.attempt.instance_id:
                world.advance(task)
            elif not task.attempt.healthy:
                world.probe(task, failures=3)
        world.wait(10)


def test_a_model_that_takes_ten_minutes_to_load_is_not_killed():
    probes = [{"type": "http", "restart_after": 3}]
    world = World(probes=probes)
    warming(world, 1200)
    world.settle()
    world.apply(probes=probes, rollout={"deadline": "11m"})
    warming(world, 610)
    world.settle()

    assert [task.attempt.number for task in world.crew] == [1, 1]
    assert (world.crew.run.revision, world.crew.service.ready_count) == (2, 1)


def test_the_deadline_starts_anew_with_each_replica_that_becomes_ready():
    world = World(replicas=4)
    world.settle()
    world.apply(replicas=4)
    for _ in range(4):
        warming(world, 500)
        count = world.crew.service.updated_count
        while world.crew.service.updated_count == count:
            [world.advance(task) for task in world.active()]
            world.steer()
    assert world.crew.run.revision == 2

    world.apply(replicas=4)
    world.settle()
    world.apply(replicas=4)
    warming(world, 620)
    assert world.crew.run.revision == 3 and "deadline" in world.crew.service.rollback_cause


@pytest.mark.parametrize(("age", "revision"), [(0, 1), (300, 2)])
def test_a_revision_that_crashes_soon_after_it_was_ready_is_rolled_back(age, revision):
    world = World()
    world.settle()
    world.apply()
    world.settle()
    world.wait(age)

    world.broken.add(2)
    for _ in range(12):
        [world.advance(task) for task in world.active()]
        world.wait(2)

    assert world.crew.run.revision == revision


@pytest.mark.parametrize("is_fatal", [False, True])
def test_the_old_revision_recovers_from_a_mishap_while_the_new_one_is_not_ready(is_fatal):
    world = World()
    world.settle()
    world.apply()
    warming(world, 20)
    old, _ = world.active()

    world.end(old) if is_fatal else world.probe(old, failures=3)
    for _ in range(8):
        world.wait(1)
        [world.advance(task) for task in world.active() if task.job.revision == 1]

    assert [(one.revision, one.ready) for one in world.census()] == [(1, True), (2, False)]


def test_an_old_replica_that_is_not_ready_makes_way_on_a_full_fleet():
    world = World()
    world.settle()
    world.apply()
    old, new = world.active()
    world.crew.put(progress.allocation_changed(new, AllocationUpdate(waiting="Full."), NOON))

    world.probe(old, failures=3)
    world.steer()

    assert [one.leaving for one in world.census()] == [True, False]


def test_an_interruption_starts_the_deadline_anew():
    world = World()
    world.settle()
    world.apply()
    warming(world, 500)

    world.end(world.active()[1], ExitCause.EXIT_CAUSE_INTERRUPTED)
    warming(world, 500)

    assert world.crew.run.revision == 2


def test_without_auto_rollback_a_crashing_revision_stalls_and_backs_off():
    world = World()
    world.settle()
    world.broken.add(2)
    world.apply(rollout={"auto_rollback": False, "deadline": "off"})
    delays = []
    while len(delays) < 11:
        if not [task for task in world.active() if world.advance(task)]:
            delays.append((world.crew.due_time - world.crew.now).total_seconds())
            world.crew.now = world.crew.due_time
        world.steer()

    service = world.crew.service
    assert (service.rollout, service.ready_count) == (Rollout.STALLED, 1)
    assert all(0.75 <= delay / min(300, 2**n) <= 1 for n, delay in enumerate(delays))
