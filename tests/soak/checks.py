"""What must hold after any faults. Each check is a pure function that yields what is wrong."""

import math
from collections import Counter, defaultdict
from decimal import Decimal

from skerry.runs.v1 import runs_pb2 as api
from tests.soak.world import HOSTS, MOST_MACHINES

# Pools open their connections as they need them, and allocators keep some of what is freed.
SPARE_DESCRIPTORS, SPARE_MEGABYTES = 8, 8
# More than any fault lasts, and less than any clock is wrong by.
CLOCK_TOLERANCE_SECONDS = 80

_OF_TOTALS = "its spans add up to"
_EXITED = (api.ATTEMPT_REASON_COMPLETED, api.ATTEMPT_REASON_ERROR)
_LOST = (api.ATTEMPT_REASON_INTERRUPTED, api.ATTEMPT_REASON_START_FAILED)


def every_acknowledged_run_ended(evidence):
    runs, acknowledged = {run.id: run for run in evidence.runs}, {one.id for one in evidence.orders}
    cut_short = {told.run for told in evidence.attempts if told.attempt.reason in _LOST}
    for order in evidence.orders:
        if not (run := runs.get(order.id)):
            yield f"{order.name} was acknowledged, and is unknown"
            continue
        endings = {None: api.RUN_STATUS_STOPPED, 0: api.RUN_STATUS_DONE}
        allowed = {endings.get(order.exit_code, api.RUN_STATUS_FAILED)}
        if order.name in cut_short and not order.retries:
            allowed.add(api.RUN_STATUS_FAILED)
        if run.status not in allowed:
            yield f"{order.name} is {api.RunStatus.Name(run.status)}: {run.message}"
    for run in evidence.runs:
        if run.id not in acknowledged:
            yield f"{run.name} exists as {run.id}, which nobody was told"
    for leftover in evidence.leftovers:
        yield f"{leftover} is left"


def no_attempt_started_twice(evidence):
    known = {told.attempt.id for told in evidence.attempts}
    for id_, count in Counter(start.attempt_id for start in evidence.starts).items():
        if count > 1:
            yield f"{id_} started {count} times"
        if id_ not in known:
            yield f"{id_} started, and is unknown"


def outcomes_are_the_jobs_own(evidence):
    for told, start in _pairs(evidence):
        attempt, own = told.attempt, start and start.exit_code
        if not attempt.HasField("end_time"):
            yield f"{_name(told)} has not ended"
        if attempt.reason in _EXITED and attempt.exit_code != own:
            yield f"{_name(told)} is said to have exited with {attempt.exit_code}, not {own}"
        first_strike = evidence.struck_hosts.get(told.host, math.inf)
        if attempt.reason in _LOST and told.last_event_time < first_strike:
            yield f"{_name(told)} was lost for no fault of its host: {attempt.message}"
        if start and start.host != told.host:
            yield f"{_name(told)} ran on {start.host}"


def no_gpu_had_two_holders(evidence):
    for told, start in _pairs(evidence):
        if start and start.clashes:
            yield f"{_name(told)} found {start.clashes} in use"
        elif start and start.output and sorted(start.gpus) != sorted(told.attempt.gpus):
            yield f"{_name(told)} used {start.gpus}, and held {told.attempt.gpus}"


def no_machine_leaked(evidence):
    for id_ in evidence.machines:
        yield f"the provider still has {id_}"
    if evidence.most_machines > MOST_MACHINES:
        yield f"the provider had {evidence.most_machines} machines at once"


def logs_have_each_byte_once(evidence):
    for name, told, chunks, output in _logs(evidence):
        for flaw in _flaws(chunks, output, told.host in evidence.full_hosts):
            yield f"{name} {flaw}"


def logs_reach_their_end(evidence):
    for name, told, chunks, output in _logs(evidence):
        end = chunks[-1].offset + len(chunks[-1].data) if chunks else 0
        # A job writes each line to its record first, and a signal may come between the two.
        last_line = b"".join(output.splitlines(keepends=True)[-1:])
        least = len(output) - (0 if told.attempt.reason in _EXITED else len(last_line))
        if end < least and told.attempt.reason != api.ATTEMPT_REASON_INTERRUPTED:
            yield f"{name} ends at {end} of {len(output)}"


def _logs(evidence):
    followed = {order.name: order.followed for order in evidence.orders}
    for told, start in _pairs(evidence):
        output = start.output if start else b""
        yield f"the log of {_name(told)}", told, told.chunks, output
        if told.is_first and followed.get(told.run) is not None:
            yield f"the followed log of {_name(told)}", told, followed[told.run], output


def _flaws(chunks, output, may_have_gaps):
    position = 0
    for chunk in chunks:
        if chunk.offset != position + chunk.dropped_bytes:
            yield f"goes from {position} to {chunk.offset}, with a gap of {chunk.dropped_bytes}"
        if chunk.dropped_bytes and not may_have_gaps:
            yield f"has a gap at {position}, though the disk had room"
        position = chunk.offset + len(chunk.data)
        if output[chunk.offset : position] != chunk.data or position > len(output):
            yield f"has at {chunk.offset} what the job did not write"


def attempts_paid_for_their_time(evidence):
    spans, totals = {span.id: span for span in evidence.spans}, defaultdict(Decimal)
    for told, start in _pairs(evidence):
        span = spans.get(told.attempt.id)
        if not span or span.end_micros is None:
            if span or start:
                yield f"{_name(told)} has no closed span"
            continue
        micros = span.end_micros - span.start_micros
        cost = Decimal(span.rate_nanos * span.share_ppb * micros // (3600 * 10**15)) / 10**9
        totals[told.run] += cost
        if not told.attempt.cost_usd or Decimal(told.attempt.cost_usd) != cost:
            yield f"{_name(told)} cost {cost}, not {told.attempt.cost_usd!r}"
        if start and start.alive and not told.attempt.cost_estimated:
            first, last = start.alive[0], start.alive[-1]
            if micros / 1e6 < last - first or span.start_micros / 1e6 > first:
                yield f"{_name(told)} ran from {first} to {last}, and paid for {span}"
            if (
                start.exit_code is not None
                and abs(span.end_micros / 1e6 - last) > CLOCK_TOLERANCE_SECONDS
            ):
                yield f"{_name(told)} ended at {last}, and paid for {span}"
    for run in evidence.runs:
        if not run.cost_usd or Decimal(run.cost_usd) != totals[run.name]:
            yield f"{run.name} cost {totals[run.name]}, not {run.cost_usd!r}"


def totals_are_the_sums_of_their_spans(evidence):
    yield from (line for line in evidence.audit if _OF_TOTALS in line)


def the_ledger_balances(evidence):
    yield from (line for line in evidence.audit if _OF_TOTALS not in line)
    if (count := sum(span.end_micros is None for span in evidence.spans)) != len(HOSTS):
        yield f"{count} spans are open, for {len(HOSTS)} hosts"
    instances = {span.instance_id: span for span in evidence.spans if span.run_id is None}
    for id_, (first, last) in evidence.sightings.items():
        span = instances.get(id_)
        if not span or span.start_micros / 1e6 > first or (span.end_micros or 0) / 1e6 < last:
            yield f"machine {id_} was there from {first} to {last}, and paid for {span}"


def no_request_failed_without_cause(evidence):
    for request in evidence.requests:
        if request.failure and request.time < evidence.requests_at_risk_from:
            yield f"a request failed at {request.time}: {request.failure}"


def no_part_blamed_itself(evidence):
    yield from evidence.errors


def no_part_died_by_itself(evidence):
    for part, before in evidence.footprints_before.items():
        if part.startswith("the forker of "):  # It is started when a job needs it.
            continue
        causes = {part.removeprefix("the shim of "), "supervisor"}
        if not (now := evidence.footprints.get(part)):
            yield f"{part} is not running"
        elif now.pid != before.pid and causes.isdisjoint(evidence.killed):
            yield f"{part} was restarted, though no fault ended it"


def memory_and_descriptors_are_flat(evidence):
    """A process that is new is held to the one that it replaced, and then to itself."""
    for part, before in evidence.footprints_before.items():
        if (now := evidence.footprints.get(part)) and (
            now.descriptors > before.descriptors + SPARE_DESCRIPTORS
            or now.megabytes > before.megabytes + SPARE_MEGABYTES
        ):
            yield f"{part} grew from {before} to {now}"


# No delay explains what these find, so they get no second look.
AT_ONCE = (
    no_attempt_started_twice,
    outcomes_are_the_jobs_own,
    no_gpu_had_two_holders,
    logs_have_each_byte_once,
    totals_are_the_sums_of_their_spans,
    no_request_failed_without_cause,
    no_part_blamed_itself,
)
CHECKS = (
    *AT_ONCE,
    every_acknowledged_run_ended,
    no_machine_leaked,
    logs_reach_their_end,
    attempts_paid_for_their_time,
    the_ledger_balances,
    no_part_died_by_itself,
    memory_and_descriptors_are_flat,
)


def problems(evidence, checks=CHECKS):
    return [f"{check.__name__}: {problem}" for check in checks for problem in check(evidence)]


def _pairs(evidence):
    starts = {start.attempt_id: start for start in evidence.starts}
    return [(told, starts.get(told.attempt.id)) for told in evidence.attempts]


def _name(told):
    reason = api.AttemptReason.Name(told.attempt.reason).removeprefix("ATTEMPT_REASON_").lower()
    return f"{told.attempt.id} ({told.run} on {told.host or 'no host'}, {reason})"
