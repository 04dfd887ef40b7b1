"""The `command` backend: an operator's program creates, lists and deletes machines."""

import json
import re
from collections.abc import Mapping, Sequence, Set
from datetime import timedelta
from typing import Any

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.backends import BackendSettings
from skerry_fleets.backends.messages import showable
from skerry_fleets.backends.program import MAX_OUTPUT_BYTES, Ending, run_program
from skerry_fleets.backends.protocol import (
    Denied,
    MachineState,
    NoCapacity,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)

NO_CAPACITY_STATUS = 75
DEFAULT_TIMEOUT_SECONDS = 60
DEFAULT_LISTING_LAG_SECONDS = 10

_WORD = re.compile(r"[!-~]{1,255}")


class _BadAnswer(ValueError):
    pass


class CommandBackend:
    may_repeat_at_once = True

    def __init__(self, settings: BackendSettings, installation: str) -> None:
        options = settings.options
        self._installation = installation
        self._command: Sequence[str] = options["command"]
        self._directory: str = options["directory"]
        self.call_limit = timedelta(seconds=options.get("timeout", DEFAULT_TIMEOUT_SECONDS))
        self.listing_lag = timedelta(
            seconds=options.get("listing_lag", DEFAULT_LISTING_LAG_SECONDS)
        )

    async def create(self, order: Order) -> ProviderMachine:
        try:
            machine = _machine(await self._ask("create", _request(order)))
            if machine.id != order.id:
                raise _BadAnswer("`id` must be the one that was asked for")
        except _BadAnswer as problem:
            raise _misunderstood("create", problem) from None
        return machine

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        return next((machine for machine in await self.list() if machine.id == id_), None)

    async def list(self) -> Sequence[ProviderMachine]:
        try:
            return _machines(await self._ask("list", {}))
        except _BadAnswer as problem:
            raise _misunderstood("list", problem) from None

    async def delete(self, id_: str, offer: Offer | None) -> None:
        try:
            await self._ask("delete", {"id": id_})
        except _BadAnswer as problem:
            raise _misunderstood("delete", problem) from None

    async def tidy(self, clusters: Set[str]) -> None:
        """What the program makes beside machines is its own to remove."""

    async def _ask(self, verb: str, request: Mapping[str, object]) -> Mapping[str, Any]:
        stdin = json.dumps({"installation": self._installation, **request}).encode() + b"\n"
        seconds = self.call_limit.total_seconds()
        try:
            ending = await run_program([*self._command, verb], self._directory, stdin, seconds)
        except OSError as error:
            raise Denied(
                f"The backend's command {showable(self._command[0])} could not be started: "
                f"{error.strerror}. Check `command` in config.yml, and that it is executable."
            ) from None
        said = showable(ending.errors.decode(errors="replace"))
        if verb == "create" and ending.status == NO_CAPACITY_STATUS:
            raise NoCapacity(said or "The provider has no capacity.")
        if ending.status != 0 or ending.overflowed:
            how = f"The backend's `{verb}` {_failure(ending, seconds)}"
            raise OutcomeUnknown(f"{how}: {said}" if said else f"{how}.")
        return _object(ending.output)


def _request(order: Order) -> Mapping[str, object]:
    offer = order.offer
    return {
        "id": order.id,
        "instance_type": offer.instance_type,
        "region": offer.region,
        "spot": offer.spot,
        "public_key": order.public_key,
        "zone": offer.zone,
        "disk_gb": offer.disk_gb,
        "provider_data": offer.provider_data,
        "project": order.project,
        "fleet": order.fleet,
        "cluster": bool(order.cluster),
        "tags": dict(order.tags),
    }


def _failure(ending: Ending, seconds: float) -> str:
    if ending.overflowed:
        return f"printed more than {MAX_OUTPUT_BYTES >> 20} MB"
    if ending.status is None:
        return f"was killed after its `timeout` of {seconds:g} s"
    if ending.status < 0:
        return f"died of signal {-ending.status}"
    return f"exited with {ending.status}"


def _object(output: bytearray) -> Mapping[str, Any]:
    try:
        answer = json.loads(output)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise _BadAnswer("standard output must hold one JSON object and nothing else")
    return answer


def _machines(answer: Mapping[str, Any]) -> Sequence[ProviderMachine]:
    if not isinstance(entries := answer.get("machines"), list):
        raise _BadAnswer("`machines` must be a list")
    return [_listed_machine(entry) for entry in entries]


def _listed_machine(entry: object) -> ProviderMachine:
    """One that has an ID exists, whatever else is wrong with it, and must not hide the others."""
    id_ = _word(entry, "id")
    try:
        return _machine(entry)
    except _BadAnswer:
        return ProviderMachine(id_, MachineState.PENDING)


def _machine(entry: Any) -> ProviderMachine:
    id_ = _word(entry, "id")
    if entry.get("state") not in tuple(MachineState):
        raise _BadAnswer("`state` must be `pending`, `running` or `leaving`")
    if (state := MachineState(entry["state"])) is not MachineState.RUNNING:
        return ProviderMachine(id_, state)
    if type(port := entry.get("port")) is not int or not 0 < port < 65536:
        raise _BadAnswer("a running machine's `port` must be a number from 1 to 65535")
    return ProviderMachine(id_, state, _word(entry, "host"), port, _word(entry, "user"))


def _word(entry: object, key: str) -> str:
    value = entry.get(key) if isinstance(entry, dict) else None
    if not isinstance(value, str) or not _WORD.fullmatch(value):
        raise _BadAnswer(f"a machine's `{key}` must be a string of printable ASCII with no spaces")
    return value


def _misunderstood(verb: str, problem: _BadAnswer) -> OutcomeUnknown:
    # The answer is not quoted: only standard error is meant to be shown.
    return OutcomeUnknown(f"The answer of the backend's `{verb}` was not understood: {problem}.")
