"""Where work may run, and what may be rented for it."""

import re
from collections.abc import Mapping
from typing import Final

from skerry.common.v1.policies_pb2 import Retry
from skerry.runs.v1.spec_pb2 import InstanceSelector
from skerry_spec.problems import key_path, quote
from skerry_spec.validation import rules
from skerry_spec.validation.resources import resource_violations
from skerry_spec.validation.rules import Check, Quantity, Violations

_TAG_KEY: Final = re.compile(r"[A-Za-z0-9_-]{1,60}")
_TAG_VALUE: Final = re.compile(r"[A-Za-z0-9 _.:/=+@-]{0,256}")

_fleet: Final = rules.matching(
    r"([a-z0-9][\w-]{0,49}/)?[a-z][a-z0-9-]{1,40}", "a fleet", "write `name` or `project/name`"
)


def _filter(path: str, text: str) -> Violations:
    if "," in text:
        yield path, f"{quote(text)} would be one name; write several as a list, such as `[a, b]`"
    elif not text.strip() or len(text) > 255 or not text.isprintable():
        yield path, f"{quote(text)} is not a name; write one, or remove the entry"


def _instance(path: str, instance: InstanceSelector) -> Violations:
    stated = [field.name for field, _ in instance.ListFields()]
    if stated not in (["name"], ["hostname"], ["fleet", "instance"]):
        remedy = "give just one of `name`, `hostname`, or `fleet` with `instance`"
        yield path, f"does not pick one instance; {remedy}"
    checks = {"name": _filter, "hostname": rules.hostname, "fleet": _fleet}
    yield from rules.fields(path, instance, checks)


def _tags(path: str, tags: Mapping[str, str]) -> Violations:
    for key, value in sorted(tags.items()):
        if not _TAG_KEY.fullmatch(key):
            remedy = "use 1 to 60 letters, digits, `_` and `-`"
            yield key_path(path, key), f"is not a valid key for a tag; {remedy}"
        elif not _TAG_VALUE.fullmatch(value):
            remedy = "use up to 256 letters, digits, spaces and `_.:/=+@-`"
            yield key_path(path, key), f"{quote(value)} is not a valid value for a tag; {remedy}"


def _retry(path: str, retry: Retry) -> Violations:
    return rules.fields(path, retry, _RETRY)


_RETRY: Final[dict[str, Check]] = {
    "duration": rules.time_limit,
    "max_attempts": Quantity(1, 1_000_000).number,
    "backoff": rules.duration(),
}

# For the keys that runs and fleets share.
RENTAL_CHECKS: Final[dict[str, Check]] = {
    "resources": resource_violations,
    "backends": rules.each(_filter),
    "regions": rules.each(_filter),
    "availability_zones": rules.each(_filter),
    "instance_types": rules.each(_filter),
    "max_price": rules.money_limit,
    "idle_duration": rules.duration(off=True),
    "tags": _tags,
    "retry": _retry,
}
PLACEMENT_CHECKS: Final[dict[str, Check]] = {
    **RENTAL_CHECKS,
    "fleets": rules.each(_fleet),
    "instances": rules.each(_instance),
    "priority": Quantity(0, 100).number,
    "nodes": Quantity(1, rules.MAX_COUNT).number,
}
