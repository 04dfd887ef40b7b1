"""How many replicas, which to stop, and what a probe's streak means."""

from datetime import timedelta

import pytest

from skerry.gateway.v1.internal_pb2 import AttemptReport
from skerry.gateway.v1.routes_pb2 import Load
from skerry_runs import probes, revising, scaling
from skerry_runs.model import Attempt, Service
from skerry_runs.victims import Cut, Replica, choose
from tests.runs.test_rollout import NOON, spec_of


@pytest.mark.parametrize(
    ("metric", "desired", "load", "minutes", "then"),
    [
        ("rps", 1, {"rps": 25}, 5, 3),
        ("rps", 1, {"rps": 25}, 4, 1),
        ("rps", 1, {"rps": 1000}, 5, 4),
        ("rps", 1, {"concurrency": 25, "in_use": True}, 10, 1),
        ("concurrency", 1, {"concurrency": 20}, 5, 2),
        ("rps", 3, {"rps": 5}, 9, 3),
        ("rps", 3, {"rps": 5}, 10, 1),
        ("rps", 3, {"rps": 5, "partial": True}, 10, 3),
        ("rps", 1, {}, 10, 0),
        ("rps", 0, {"in_use": True}, 0, 1),
    ],
)
def test_the_count_follows_the_load_after_its_delay(metric, desired, load, minutes, then):
    spec = spec_of(replicas="0..4", scaling={"metric": metric, "target": 10})
    service = revising.with_spec(Service("r", desired, scale_time=NOON), spec)

    loaded = scaling.with_load(service, Load(**load))

    assert scaling.scaled(loaded, spec, NOON + timedelta(minutes=minutes))[0].desired == then


def on(host, name, revision=1, ready=True, rented=True):
    return Replica(name, int(name[1:]), revision, ready, host, rented)


def test_replicas_go_by_having_no_host_then_not_being_ready_then_age_then_their_host():
    order = [
        on(None, "a0", 2, ready=False),
        on("shared", "a1", 2, ready=False),
        on("shared", "a2", 1),
        on("alone", "a3", 2),
        on("shared", "a4", 2),
    ]
    for count in range(1, 5):
        chosen = choose([Cut(order[::-1], count)], {"shared": 9, "alone": 1})
        assert chosen == {one.id for one in order[:count]}


def test_two_services_shrink_so_that_a_host_that_they_share_comes_free():
    first = Cut([on("x", "a0"), on("y", "a1"), on("z", "a2")], 1)
    second = Cut([on("x", "b0"), on("w", "b1")], 1)

    # Each of the others has a task on it as well.
    assert choose([first, second], {"x": 2, "y": 2, "z": 2, "w": 2}) == {"a0", "b0"}


def test_a_rented_host_is_emptied_before_ones_own():
    cut = Cut([on("rented", "a0"), on("own", "a1", rented=False)], 1)

    assert choose([cut], {"rented": 1, "own": 1}) == {"a0"}


@pytest.mark.parametrize(
    ("results", "verdicts"),
    [
        ("+++", "-RR"),
        ("----++", "-----R"),
        ("++--+-", "-RRRRR"),
        ("++---++", "-RRR--R"),
        ("++----", "-RRR-X"),
    ],
)
def test_streaks_decide(results, verdicts):
    spec = spec_of(probes=[{"type": "tcp", "ready_after": 2, "restart_after": 4}])
    attempt = Attempt("a", "j", "r", 1, NOON, packed_probes=probes.untried(spec))
    seen = ""
    for end, result in enumerate(results, 1):
        streak = {
            "passes" if result == "+" else "failures": end - len(results[:end].rstrip(result))
        }
        report = AttemptReport(probe_version=end, probes=[streak])
        attempt = probes.judge(attempt, report, NOON)
        seen += "X" if probes.condemnation(attempt) else "R" if attempt.healthy else "-"
        late = AttemptReport(probe_version=end - 1, probes=[{"failures": 9}])
        assert probes.judge(attempt, late, NOON) == attempt

    assert seen == verdicts


def test_a_difference_names_no_secret_value():
    def spec(secret):
        probe = {
            "type": "http",
            "url": f"/?k={secret}",
            "headers": [{"name": "K", "value": secret}],
        }
        login = {"username": "me", "password": secret}
        return spec_of(
            env={"A": secret, "B": "same"}, probes=[probe], image="i", registry_auth=login
        )

    assert list(revising.differences(spec("hunter2"), spec("hunter3"))) == [
        "env: A",
        "registry_auth: its content has changed",
        "probes: its content has changed",
    ]
