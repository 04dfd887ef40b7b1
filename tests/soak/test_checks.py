"""Each of the soak's checks passes a sound round, and fails one whose record was doctored."""

import copy
import math
import os
import subprocess
from pathlib import Path

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.soak import checks
from tests.soak.evidence import Evidence, Footprint, Order, Request, Span, Start, Told
from tests.soak.witnesses import read_starts
from tests.soak.world import HOSTS
from tests.support.waiting import until

SECOND, DOLLAR_A_SECOND, WHOLE = 10**6, 3600 * 10**9, 10**9


def chunks(*pieces):
    return [api.LogChunk(offset=at, data=data, dropped_bytes=gap) for at, data, gap in pieces]


@pytest.fixture
def evidence():
    """One task, which held half of a rented machine for 4 s."""
    attempt = api.Attempt(
        id="a",
        reason="ATTEMPT_REASON_COMPLETED",
        exit_code=0,
        end_time={},
        gpus=["g"],
        cost_usd="2",
    )
    log = [(0, b"one\ntwo\n", 0), (8, b"end\n", 0)]
    return Evidence(
        orders=[Order("task", 0, id="r", followed=chunks(*log))],
        requests=[Request(100, "")],
        struck_hosts={},
        full_hosts=set(),
        requests_at_risk_from=math.inf,
        starts=[Start("a", "task", "rented", [101, 103], ["g"], [], 0, b"one\ntwo\nend\n")],
        leftovers=[],
        machines=[],
        sightings={"m": (99, 105)},
        most_machines=1,
        runs=[api.Run(id="r", name="task", status=api.RUN_STATUS_DONE, cost_usd="2")],
        attempts=[Told("task", "rented", attempt, chunks(*log), last_event_time=104)],
        spans=[
            Span("a", "m", "r", 100 * SECOND, 104 * SECOND, DOLLAR_A_SECOND, WHOLE // 2),
            Span("s", "m", None, 98 * SECOND, 106 * SECOND, DOLLAR_A_SECOND, WHOLE),
            *(Span(host, host, None, 0, None, DOLLAR_A_SECOND, WHOLE) for host in HOSTS),
        ],
        killed={"fleets"},
        audit=[],
        errors=[],
        footprints_before={"runs": Footprint(30, 60)},
        footprints={"runs": Footprint(32, 61)},
    )


def change(find, **fields):
    def doctor(evidence):
        for name, value in fields.items():
            setattr(find(evidence), name, value)

    return doctor


def whole(**fields):
    return change(lambda evidence: evidence, **fields)


def start(**fields):
    return change(lambda evidence: evidence.starts[0], **fields)


def run(**fields):
    return change(lambda evidence: evidence.runs[0], **fields)


def attempt(**fields):
    return change(lambda evidence: evidence.attempts[0].attempt, **fields)


def log(*pieces):
    return change(lambda evidence: evidence.attempts[0], chunks=chunks(*pieces))


def span(index, **fields):
    def doctor(evidence):
        evidence.spans[index] = evidence.spans[index]._replace(**fields)

    return doctor


WITH_A_GAP = log((0, b"one\n", 0), (8, b"end\n", 4))
DOCTORINGS = {
    checks.every_acknowledged_run_ended: {
        "is unknown": whole(runs=[]),
        "RUNNING": run(status=api.RUN_STATUS_RUNNING),
        "FAILED": run(status=api.RUN_STATUS_FAILED),
        "nobody was told": whole(orders=[]),
        "is left": whole(leftovers=["job process 7"]),
    },
    checks.no_attempt_started_twice: {
        "2 times": lambda evidence: evidence.starts.append(Start("a")),
        "is unknown": lambda evidence: evidence.starts.append(Start("b")),
    },
    checks.outcomes_are_the_jobs_own: {
        "not 3": start(exit_code=3),
        "not None": whole(starts=[]),
        "has not ended": lambda evidence: evidence.attempts[0].attempt.ClearField("end_time"),
        "no fault of its host": attempt(reason=api.ATTEMPT_REASON_INTERRUPTED),
        "ran on local": start(host="local"),
    },
    checks.no_gpu_had_two_holders: {
        "in use": start(clashes=["g"]),
        "and held": start(gpus=["h"]),
    },
    checks.no_machine_leaked: {
        "still has": whole(machines=["m"]),
        "3 machines": whole(most_machines=3),
    },
    checks.logs_have_each_byte_once: {
        "from 4 to 8": log((0, b"one\n", 0), (8, b"end\n", 0)),
        "from 8 to 4": log((0, b"one\ntwo\n", 0), (4, b"two\nend\n", 0)),
        "the disk had room": WITH_A_GAP,
        "did not write": log((0, b"one\ntoo\nend\n", 0)),
    },
    checks.logs_reach_their_end: {
        "ends at 8": log((0, b"one\ntwo\n", 0)),
        "followed log": change(lambda evidence: evidence.orders[0], followed=[]),
    },
    checks.attempts_paid_for_their_time: {
        "no closed span": span(0, end_micros=None),
        "not '2.5'": attempt(cost_usd="2.5"),
        "not ''": run(cost_usd=""),
        "ran from": start(alive=[101, 106]),
        "ended at": span(0, end_micros=7304 * SECOND),
    },
    checks.totals_are_the_sums_of_their_spans: {
        "not $2": whole(audit=["A day: its spans add up to $1, not $2."]),
    },
    checks.the_ledger_balances: {
        "has no span": whole(audit=["An instance has no span."]),
        "spans are open": span(1, end_micros=None),
        "to 107": whole(sightings={"m": (99, 107)}),
        "paid for None": whole(sightings={"other": (99, 105)}),
    },
    checks.no_request_failed_without_cause: {"503": whole(requests=[Request(100, "503")])},
    checks.no_part_blamed_itself: {"Traceback": whole(errors=["Traceback"])},
    checks.memory_and_descriptors_are_flat: {
        "descriptors=60": whole(footprints={"runs": Footprint(60, 60)}),
        "megabytes=90": whole(footprints={"runs": Footprint(30, 90)}),
    },
    checks.no_part_died_by_itself: {
        "not running": whole(footprints={}),
        "restarted": whole(footprints={"runs": Footprint(30, 60, pid=2)}),
    },
}


def test_a_sound_round_passes(evidence):
    assert checks.problems(evidence) == []


@pytest.mark.parametrize("check", checks.CHECKS)
def test_a_doctored_round_fails(check, evidence):
    for complaint, doctor in DOCTORINGS[check].items():
        doctor(doctored := copy.deepcopy(evidence))

        found = [one for one in checks.problems(doctored) if one.startswith(check.__name__)]
        assert any(complaint in one for one in found), (complaint, found)


def test_a_fault_excuses_only_its_own_harm(evidence):
    WITH_A_GAP(evidence)
    attempt(reason=api.ATTEMPT_REASON_INTERRUPTED)(evidence)
    run(status=api.RUN_STATUS_FAILED)(evidence)
    evidence.requests.append(Request(102, "503"))

    whole(struck_hosts={"local": 102}, full_hosts={"local"}, requests_at_risk_from=103)(evidence)
    assert len(checks.problems(evidence)) == 3
    whole(struck_hosts={"rented": 105}, full_hosts={"rented"}, requests_at_risk_from=101)(evidence)
    assert len(checks.problems(evidence)) == 1
    whole(struck_hosts={"rented": 102})(evidence)
    assert checks.problems(evidence) == []
    evidence.orders[0].retries = True
    assert len(checks.problems(evidence)) == 1


def test_jobs_record_a_second_start_and_a_shared_gpu(tmp_path):
    (work := tmp_path / "attempts/a/work").mkdir(parents=True)
    env = {"PATH": os.defpath, "RECORDS": tmp_path, "CUDA_VISIBLE_DEVICES": "g"}
    job, options = ["bash", Path(__file__).with_name("job.sh")], {"cwd": work, "env": env}

    with subprocess.Popen([*job, "0", "0", "cat"], stdin=subprocess.PIPE, **options):
        until(lambda: any(one.gpus for one in read_starts(tmp_path, {})))
        second = subprocess.run([*job, "1", "3"], stdout=subprocess.PIPE, **options)

    first, again = sorted(read_starts(tmp_path, {}), key=lambda one: one.alive)
    assert (first.attempt_id, first.clashes, first.exit_code) == ("a", [], None)
    assert (again.attempt_id, again.clashes, again.exit_code) == ("a", ["g"], 3)
    assert again.output == second.stdout != b""
