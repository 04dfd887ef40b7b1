"""Whether a round that failed is tried again, and when."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Final

from skerry.common.v1 import policies_pb2 as policies
from skerry.fleets.v1.internal_pb2 import Grant
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_runs.delays import backoff
from skerry_runs.model import Attempt, Reason, Tally

DEFAULT_DURATION: Final = timedelta(hours=1)
DEFAULT_BACKOFF: Final = timedelta(seconds=5)
# An attempt that ran for this long got somewhere, so its failure begins a new streak.
STEADY: Final = timedelta(minutes=10)
# Else a job that always crashes after more than that would never end.
MOST_ERRORS: Final = 25


def first_delay(spec: RunSpec, default: timedelta = DEFAULT_BACKOFF) -> timedelta:
    return spec.retry.backoff.ToTimedelta() if spec.retry.HasField("backoff") else default


def capacity_deadline(spec: RunSpec, attempt: Attempt) -> datetime | None:
    limit = _duration(spec) if _covers(spec, policies.RETRY_EVENT_NO_CAPACITY) else None
    return None if limit is None else (attempt.funded_time or attempt.create_time) + limit


def with_failure(tally: Tally, cause: Attempt, now: datetime) -> Tally:
    end, is_interruption = cause.end_time or now, cause.reason is Reason.INTERRUPTED
    is_steady = cause.process_start_time is not None and end - cause.process_start_time >= STEADY
    queued = (cause.start_time or cause.create_time) - cause.create_time
    return replace(
        tally,
        errors=tally.errors + (not is_interruption),
        streak=1 if is_steady else tally.streak + 1,
        streak_time=end if is_steady or not tally.streak_time else tally.streak_time + queued,
        shunned_offer=Grant.FromString(cause.packed_grant).offer_key if is_interruption else "",
    )


def verdict(spec: RunSpec, tally: Tally, cause: Attempt, now: datetime) -> datetime | str:
    """When to try again, or else what to add in order to say why not."""
    is_interruption = cause.reason is Reason.INTERRUPTED
    event = policies.RETRY_EVENT_INTERRUPTION if is_interruption else policies.RETRY_EVENT_ERROR
    if cause.reason is Reason.NO_CAPACITY or not _covers(spec, event):
        return ""
    if spec.retry.HasField("max_attempts"):
        if tally.rounds >= spec.retry.max_attempts:
            return f"It has had its {spec.retry.max_attempts} `max_attempts`."
    elif tally.errors >= MOST_ERRORS:
        return f"It has failed {MOST_ERRORS} times, which is the most without `max_attempts`."
    limit, end = _duration(spec), cause.end_time or now
    is_only_counted = spec.retry.HasField("max_attempts") and not spec.retry.HasField("duration")
    if limit is not None and not is_only_counted and end - (tally.streak_time or end) >= limit:
        return "It has kept failing for its `retry.duration`."
    return now + backoff(first_delay(spec), tally.streak, cause.id)


def _covers(spec: RunSpec, event: int) -> bool:
    return spec.HasField("retry") and (not spec.retry.on_events or event in spec.retry.on_events)


def _duration(spec: RunSpec) -> timedelta | None:
    if not spec.retry.HasField("duration"):
        return DEFAULT_DURATION
    return None if spec.retry.duration.seconds < 0 else spec.retry.duration.ToTimedelta()
