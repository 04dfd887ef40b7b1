"""Retries, schedules and nodes, with a clock that the test moves."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import yaml

import skerry_spec
from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant, Loss
from skerry.gateway.v1.internal_pb2 import AttemptReport, ExitCause
from skerry.runs.v1.spec_pb2 import Schedule
from skerry_chassis.times import to_timestamp
from skerry_runs import progress, schedules
from skerry_runs.crew import Crew
from skerry_runs.model import Reason, Run, Status, Tally
from skerry_runs.rounds import Rounds

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class World:
    def __init__(self, **keys):
        document = yaml.safe_dump({"type": "task", "commands": ["train"], **keys})
        self.spec = skerry_spec.read_text(document, "task", {})[0].spec
        first = schedules.next_start(self.spec.schedule, NOON)
        run = Run("r", "main", "train", "me", 1, 1, NOON, steered=True, next_start_time=first)
        self.crew = Crew(run, NOON, tally=Tally("r"))
        self.steer()

    @property
    def run(self):
        return self.crew.run

    @property
    def attempts(self):
        return [task.attempt for task in self.crew]

    def steer(self, seconds=0):
        crew = self.crew
        crew.now, crew.due_time = crew.now + timedelta(seconds=seconds), None
        if crew.run.finish_time is None:
            (rounds := Rounds(crew, crew.tally, self.spec)).steer()
            crew.tally = rounds.tally

    def sleep(self):
        """Until steering asks to be woken. Returns for how many seconds."""
        self.steer(seconds := (self.crew.due_time - self.crew.now).total_seconds())
        return seconds

    def update(self, node, **state):
        task = replace(list(self.crew)[node], run=self.run)
        self.crew.put(progress.allocation_changed(task, AllocationUpdate(**state), self.crew.now))

    def report(self, node, **news):
        task = replace(list(self.crew)[node], run=self.run)
        report = AttemptReport(instance_id="i", **news)
        self.crew.put(progress.host_reported(task, report, self.crew.now))

    def place(self):
        grant = Grant(instance_id="i", offer_key="spot", start_time=to_timestamp(self.crew.now))
        for node in range(len(self.attempts)):
            self.update(node, granted=grant)
        self.steer()

    def begin(self):
        self.place()
        for node in range(len(self.attempts)):
            self.report(node, at_gate=True, start_time=to_timestamp(self.crew.now))
        self.steer()

    def end(self, node=0, how=1, time=None):
        """With an exit code, a cause, or the loss of its host."""
        time = to_timestamp(time or self.crew.now)
        if how == "lost":
            self.update(node, lost=Loss(time=time, message="Lost."))
        elif isinstance(how, str):
            self.report(node, exit={"cause": ExitCause.Value(f"EXIT_CAUSE_{how}"), "time": time})
        else:
            exited = ExitCause.EXIT_CAUSE_EXITED
            self.report(node, exit={"cause": exited, "code": how, "time": time})
        self.steer()

    def try_until_it_ends(self, how=1, seconds=0):
        """Returns the delays between its attempts."""
        delays = []
        while len(delays) < 200:
            self.begin()
            self.steer(seconds)
            self.end(0, how)
            if self.run.status is not Status.WAITING:
                break
            assert self.run.next_start_time == self.crew.due_time
            delays.append(self.sleep())
        return delays


def test_delays_double_with_jitter_up_to_five_minutes():
    delays = World(retry={"backoff": "1s", "max_attempts": 12}).try_until_it_ends()

    shares = [delay / min(300, 2**n) for n, delay in enumerate(delays)]
    assert len(shares) == len(set(shares)) == 11 and all(0.75 <= one <= 1 for one in shares)


@pytest.mark.parametrize(
    ("retry", "how", "seconds", "attempts", "words"),
    [
        ({"max_attempts": 3}, 1, 0, 3, "3 `max_attempts`"),
        ({"duration": "1m", "backoff": "1s"}, 1, 25, 4, "`retry.duration`"),
        ({"duration": "off"}, 1, 0, 25, "25 times"),
        (True, 1, 7200, 25, "25 times"),
        (True, "lost", 7200, 201, ""),
        ({"on_events": ["interruption"]}, 1, 0, 1, "code 1"),
        ({"on_events": ["error"]}, "lost", 0, 1, "Lost."),
        ({"on_events": ["error"], "max_attempts": 2}, "OUT_OF_MEMORY", 0, 2, "out of memory"),
        (True, "MAX_DURATION", 0, 1, "max_duration"),
        (True, "IDLE_GPU", 0, 1, "idle GPU"),
        (True, 0, 0, 1, "code 0"),
    ],
)
def test_what_is_tried_again_and_when_that_ends(retry, how, seconds, attempts, words):
    world = World(retry=retry)

    assert len(world.try_until_it_ends(how, seconds)) + 1 == attempts
    assert words in world.run.message


def test_an_interrupted_job_shuns_its_offer_and_a_stop_ends_the_wait():
    world = World(retry=True)
    for how, shunned in [("lost", "spot"), (1, "")]:
        world.begin()
        world.end(0, how)
        world.sleep()
        assert world.attempts[0].shunned_offer == shunned
    world.begin()
    world.end()

    world.crew.end_for_user("me", abort=False)
    world.steer()

    assert (world.run.status, world.run.next_start_time) == (Status.STOPPED, None)


@pytest.mark.parametrize(("events", "gives_up"), [(["no-capacity"], True), (["error"], False)])
def test_only_a_no_capacity_duration_limits_the_wait(events, gives_up):
    world = World(retry={"on_events": events, "duration": "10m"})
    world.update(0, waiting="Full.")
    world.steer()
    if not gives_up:
        assert world.crew.due_time is None
        return

    assert world.sleep() == 600
    world.update(0, withdrawn=True)
    world.steer()

    assert (world.run.status, world.attempts[0].reason) == (Status.FAILED, Reason.NO_CAPACITY)
    assert world.run.message.endswith("`retry.duration`. Full.")


def test_time_in_the_queue_is_not_time_spent_failing():
    world = World(retry={"on_events": ["interruption"]})
    for _ in range(3):
        world.steer(4000)
        world.begin()
        world.end(0, "lost")
        assert world.run.status is Status.WAITING
        world.sleep()
    assert len(World(retry={"max_attempts": 4, "backoff": "2h"}).try_until_it_ends()) == 3


def test_waiting_for_money_is_not_a_lack_of_capacity():
    world = World(retry={"duration": "10m"})
    world.update(0, waiting="No money.", awaits_money=True)
    world.steer(86400)
    assert (world.run.status, world.crew.due_time) == (Status.QUEUED, None)

    world.update(0, waiting="Full.")
    world.steer()

    assert world.sleep() == 600


def test_a_budget_kills_what_has_not_stopped_in_five_minutes():
    world = World(stop_duration="off")
    world.begin()
    (task,) = world.crew
    task = progress.stop(task, NOON, user="me", abort=False)

    for seconds, is_killed in [(0, False), (299, False), (300, True)]:
        task = progress.stop_for_budget(task, NOON + timedelta(seconds=seconds), why="Spent.")
        assert (task.attempt.status, task.attempt.abort) == (Status.STOPPING, is_killed)


def test_the_history_says_each_thing_once():
    world = World(retry={"max_attempts": 2})
    world.try_until_it_ends()

    said = [event.message for event in world.crew.events]
    assert all(said) and "Attempt 2 begins." in said
    assert sum("Placed on" in message for message in said) == 2


def test_a_range_of_weekdays_may_end_on_sunday():
    days = [one.split()[0] for one in starts("0 9 * * Sat-Sun", "2026-01-01T00:00Z", 3)]
    assert days == ["Saturday", "Sunday", "Saturday"]
    with pytest.raises(skerry_spec.SpecError, match="never comes"):
        World(schedule={"cron": "0 0 */31 * mon#2"})


def starts(cron, after, count, zone="Europe/Oslo"):
    schedule = Schedule(cron=cron if isinstance(cron, list) else [cron], timezone=zone)
    return schedules.upcoming(schedule, datetime.fromisoformat(after), count)


@pytest.mark.parametrize(
    ("cron", "after", "then"),
    [
        # On 29 March 2026, 02:00 becomes 03:00. On 25 October, 03:00 becomes 02:00.
        ("30 2 * * *", "2026-03-28T12:00Z", ["03-29 03:00 CEST", "03-30 02:30 CEST"]),
        ("30 2 * * *", "2026-10-24T12:00Z", ["10-25 02:30 CEST", "10-26 02:30 CET"]),
        ("30 2 * * *", "2026-10-25T01:10Z", ["10-26 02:30 CET"]),
        ("@hourly", "2026-03-28T23:30Z", ["03-29 01:00 CET", "03-29 03:00 CEST"]),
        ("@hourly", "2026-10-24T23:30Z", ["02:00 CEST", "02:00 CET", "03:00 CET"]),
        ("0 9 * * *", "2026-03-28T00:00Z", ["03-28 09:00 CET", "03-29 09:00 CEST"]),
        ("0 0 * * 0", "2026-01-01T00:00Z", ["Sunday 2026-01-04 00:00 CET"]),
        ("0 0 * * 7", "2026-01-01T00:00Z", ["Sunday 2026-01-04 00:00 CET"]),
        ("0 0 13 * fri", "2026-01-08T00:00Z", ["Friday 2026-01-09", "Tuesday 2026-01-13"]),
        (["0 1 * feb *", "@daily", "0 0 * * *"], "2026-01-31T12:00Z", ["00:00", "01:00", "02-02"]),
    ],
)
def test_a_schedule_fires_as_cron_does_across_clock_changes(cron, after, then):
    found = starts(cron, after, len(then))

    assert all(part in start for part, start in zip(then, found, strict=True)), found


def test_executions_never_overlap_and_starts_missed_in_an_outage_fire_once():
    world = World(schedule={"cron": "@hourly"}, retry={"max_attempts": 2})
    assert (world.attempts, world.sleep()) == ([], 3600)
    world.begin()
    world.steer(2.5 * 3600)
    world.end(0, 0)
    assert (world.attempts[0].number, world.run.next_start_time.hour) == (1, 16)

    world.steer(5 * 3600)
    world.begin()
    world.end(0, 1)
    world.sleep()
    world.begin()
    world.end(0, 1)

    assert (world.attempts[0].number, world.run.next_start_time.hour) == (3, 21)
    assert world.run.status is Status.WAITING and "Thursday 2026-01-01 21:00" in world.run.message


@pytest.mark.parametrize(
    ("order", "waves"),
    [("any", [[0, 1, 2]]), ("master-first", [[0], [1, 2]]), ("workers-first", [[1, 2], [0]])],
)
def test_no_node_begins_until_all_can_and_then_in_order(order, waves):
    world, begun = World(nodes=3, startup_order=order), []
    world.place()
    for node in (2, 0, 1):
        assert not any(one.released for one in world.attempts)
        world.report(node, at_gate=True)
        world.steer()

    for wave in waves:
        assert [n for n, one in enumerate(world.attempts) if one.released] == sorted(begun + wave)
        assert world.run.status is Status.PROVISIONING
        for node in wave:
            world.report(node, start_time=to_timestamp(NOON))
        begun += wave
        world.steer()
    assert world.run.status is Status.RUNNING


@pytest.mark.parametrize(
    ("criteria", "ends", "outcome", "words"),
    [
        ("all-done", (0, 0, 0), Status.DONE, "code 0"),
        ("all-done", (0, 7, 0), Status.FAILED, "Node 1: Exited with code 7"),
        ("all-done", (1, 2, 3), Status.FAILED, "Node 0: Exited with code 1"),
        ("all-done", (1, 1, "lost"), Status.FAILED, "Node 2: Lost."),
        ("all-done", (0, "MAX_DURATION", 1), Status.STOPPED, "max_duration"),
        ("all-done", (1, "lost", "IDLE_GPU"), Status.STOPPED, "idle GPU"),
        ("master-done", (0, 1, 1), Status.DONE, "code 0"),
        ("master-done", (5, 0, 0), Status.FAILED, "Node 0: Exited with code 5"),
    ],
)
def test_a_round_has_one_outcome_in_whatever_order_its_ends_are_heard(
    criteria, ends, outcome, words
):
    for order in itertools.permutations(range(3)):
        world = World(nodes=3, stop_criteria=criteria)
        world.begin()
        for node in order:
            assert world.run.finish_time is None
            world.end(node, ends[node], NOON + timedelta(seconds=node))

        assert (world.run.status, words in world.run.message) == (outcome, True), order


@pytest.mark.parametrize(("first", "outcome"), [((0, 0), Status.DONE), ((1, 9), Status.WAITING)])
def test_a_deciding_end_stops_the_other_nodes_and_a_retry_restarts_all(first, outcome):
    world = World(nodes=2, stop_criteria="master-done", retry=True)
    world.begin()

    world.end(*first)

    other = 1 - first[0]
    assert world.attempts[other].status is Status.STOPPING
    world.end(other, "STOPPED")
    assert (world.run.status, world.attempts[other].reason) == (outcome, Reason.RUN_ENDED)
    if outcome is Status.WAITING:
        world.sleep()
        assert [(one.number, one.status) for one in world.attempts] == [(2, Status.QUEUED)] * 2
