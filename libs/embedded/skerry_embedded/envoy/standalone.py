"""`skerry serve envoy`: an Envoy beside one gateway, set up by environment variables."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from skerry.addresses import Address, parse_address
from skerry_embedded import certificates
from skerry_embedded.addresses import is_loopback, parse_listening_host
from skerry_embedded.envoy.configuration import Wiring, write_config
from skerry_embedded.envoy.program import envoy_command, find_program
from skerry_embedded.envoy.tls import KeyPair, MutualTls
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.layout import METRICS

MAX_THREADS = 4
_UPSTREAMS = {
    "runs": "SKERRY_RUNS_ADDRESS",
    "fleets": "SKERRY_FLEETS_ADDRESS",
    "offers": "SKERRY_OFFERS_ADDRESS",
    "metering": "SKERRY_METERING_ADDRESS",
    "agent-gateway": "SKERRY_GATEWAY_ADDRESS",
    METRICS: "SKERRY_JOB_METRICS_ADDRESS",
}

T = TypeVar("T")


def serve_envoy(*, write_only: bool, allow_plaintext: bool) -> None:
    """Write the configuration into SKERRY_RUN_DIR, and become Envoy unless `write_only`."""
    folder = _setting("SKERRY_RUN_DIR", _path)
    wiring = Wiring(
        api=_setting("SKERRY_API_LISTEN", _listening_address),
        services=_setting("SKERRY_SERVICES_LISTEN", _listening_address),
        tls=_key_pair(),
        replicas={name: _setting(setting, _addresses) for name, setting in _UPSTREAMS.items()},
        mutual_tls=_mutual_tls(),
    )
    if not (wiring.tls or allow_plaintext or os.environ.get("SKERRY_ALLOW_PLAINTEXT") == "1"):
        _refuse_beyond_loopback(wiring.api, wiring.services)
    _check_certificates(wiring, may_be_elsewhere=write_only)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_config(folder, wiring)
    except OSError as error:
        raise ServerError(f"Cannot write to SKERRY_RUN_DIR, {folder}: {error.strerror}.") from None
    if not write_only:
        threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
        command = envoy_command(str(find_program()), threads)
        os.chdir(folder)
        os.execv(command[0], command)


def _setting(name: str, parse: Callable[[str], T]) -> T:
    if not (text := os.environ.get(name)):
        raise ConfigError(f"{name} is not set, and Envoy needs it.")
    try:
        return parse(text)
    except ValueError as error:
        raise ConfigError(f"{name} is not usable: {error}.") from None


def _path(text: str) -> Path:
    return Path(text).absolute()


def _listening_address(text: str) -> Address:
    host, port = parse_address(text)
    return Address(parse_listening_host(host), port)


def _addresses(text: str) -> list[Address]:
    return [parse_address(one) for one in text.split(",")]


def _key_pair() -> KeyPair | None:
    names = ("SKERRY_TLS_CERT_FILE", "SKERRY_TLS_KEY_FILE")
    if not any(map(os.environ.get, names)):
        return None
    return KeyPair(*(_setting(name, _path) for name in names))


def _mutual_tls() -> MutualTls | None:
    folder = os.environ.get("SKERRY_MTLS_DIR")
    return MutualTls(_path(folder)) if folder else None


def _refuse_beyond_loopback(*addresses: Address) -> None:
    for address in addresses:
        if not is_loopback(address.host):
            raise ConfigError(
                f"Listening on {address} without TLS would let the network read tokens. Set "
                "SKERRY_TLS_CERT_FILE and SKERRY_TLS_KEY_FILE, or pass --allow-plaintext."
            )


def _check_certificates(wiring: Wiring, *, may_be_elsewhere: bool) -> None:
    """The container that only writes the configuration need not have the keys."""
    tls, mutual = wiring.tls, wiring.mutual_tls
    if tls and (os.path.exists(tls.key) or not may_be_elsewhere):
        certificates.check_pair(tls.certificate, tls.key)
    if mutual and (os.path.exists(mutual.pair.key) or not may_be_elsewhere):
        certificates.check_pair(mutual.pair.certificate, mutual.pair.key)
        certificates.read_certificates(mutual.authority)
