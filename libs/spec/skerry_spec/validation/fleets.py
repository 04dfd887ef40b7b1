"""A fleet of rented machines, or of hosts that are reached over SSH."""

from collections.abc import Callable
from ipaddress import ip_address, ip_network
from typing import Any, Final

from skerry.fleets.v1.spec_pb2 import Blocks, FleetNodes, FleetSpec, ProxyJump, SshConfig, SshKey
from skerry_spec.keys import key_of
from skerry_spec.kinds import CLOUD_FLEET_KEYS, SSH_FLEET_KEYS
from skerry_spec.problems import quote
from skerry_spec.validation import rules
from skerry_spec.validation.env import env_violations
from skerry_spec.validation.placement import RENTAL_CHECKS
from skerry_spec.validation.rules import Check, Quantity, Violations

_NODES: Final = Quantity(0, rules.MAX_COUNT)
_ADD_A_KEY: Final = "such as `identity_file: ~/.ssh/id_ed25519`"


def fleet_violations(spec: FleetSpec) -> Violations:
    foreign, owner, own = frozenset[str](), "", ""
    if spec.HasField("ssh_config"):
        foreign, owner, own = CLOUD_FLEET_KEYS, "rented machines", "ssh_config"
    elif spec.HasField("nodes"):
        foreign, owner, own = SSH_FLEET_KEYS, "your own hosts", "nodes"
    else:
        remedy = "add `nodes` to rent machines, as in `nodes: 0..4`, or `ssh_config` for your own"
        yield "nodes", f"the fleet has no hosts; {remedy}"
    for field, value in spec.ListFields():
        key = key_of(field)
        if key in foreign:
            yield key, f"is for a fleet of {owner}, so it cannot go with `{own}`; remove it"
        elif check := _CHECKS.get(key):
            yield from check(key, value)


def _nodes(path: str, nodes: FleetNodes) -> Violations:
    yield from _NODES.range(path, nodes)
    most = nodes.max if nodes.HasField("max") else rules.MAX_COUNT
    if nodes.HasField("target") and nodes.min <= most:
        yield from Quantity(nodes.min, most).number(f"{path}.target", nodes.target)


def _blocks(path: str, blocks: Blocks) -> Violations:
    if blocks.WhichOneof("division") is None:
        yield f"{path}.count", "is missing; write a number, `auto` or `shared`"
    yield from rules.fields(path, blocks, {"count": Quantity(1, 1024).number})


def _ssh_config(path: str, config: SshConfig) -> Violations:
    yield from rules.required(path, config, hosts="[10.0.0.5]")
    yield from rules.fields(path, config, _SSH)
    if not config.user and not all(host.user for host in config.hosts):
        yield f"{path}.user", "is missing; add it here or for each host, such as `user: ubuntu`"
    if not _has_key(config) and not all(map(_has_key, config.hosts)):
        yield f"{path}.identity_file", f"is missing; add it here or for each host, {_ADD_A_KEY}"
    seen = set()
    for index, host in enumerate(config.hosts):
        jump = host.proxy_jump if host.HasField("proxy_jump") else config.proxy_jump
        address = (host.hostname.lower(), host.port or config.port or 22, jump.hostname, jump.port)
        if host.hostname and address in seen:
            yield f"{path}.hosts[{index}]", f"{quote(host.hostname)} is listed twice; keep only one"
        seen.add(address)


def _host(path: str, host: Any) -> Violations:
    yield from rules.required(path, host, hostname="10.0.0.5")
    yield from rules.fields(path, host, _SSH)


def _proxy_jump(path: str, jump: ProxyJump) -> Violations:
    yield from _host(path, jump)
    yield from rules.required(path, jump, user="ubuntu")
    if not _has_key(jump):
        yield f"{path}.identity_file", f"is missing; add it, {_ADD_A_KEY}"


def _has_key(login: Any) -> bool:
    return bool(login.identity_file or login.HasField("ssh_key"))


def _ssh_key(path: str, key: SshKey) -> Violations:
    if "PRIVATE KEY-----" not in key.private:
        remedy = "give the key's whole text, or its path as `identity_file`"
        yield f"{path}.private", f"is not a private key in OpenSSH or PEM form; {remedy}"


def _identity_file(path: str, text: str) -> Violations:
    if "PRIVATE KEY-----" in text:
        yield path, "holds a key, not its path; move it to `ssh_key`"
    yield from rules.any_path(path, text)


def _private(parse: Callable[[str], Any], what: str, example: str) -> Check:
    def check(path: str, text: str) -> Violations:
        try:
            if not parse(text).is_global:
                return
        except ValueError:
            pass
        yield path, f"{quote(text)} is not a private {what}; write one such as `{example}`"

    return check


# For the keys of `ssh_config`, of a host and of a jump host, which overlap.
_SSH: Final[dict[str, Check]] = {
    "hosts": rules.each(_host, most=rules.MAX_COUNT),
    "hostname": rules.hostname,
    "user": rules.matching(r"\w[\w.@\\-]{0,255}", "a user's name", "write one such as `ubuntu`"),
    "port": rules.port,
    "identity_file": _identity_file,
    "ssh_key": _ssh_key,
    "proxy_jump": _proxy_jump,
    "network": _private(lambda text: ip_network(text, strict=False), "network", "10.0.0.0/24"),
    "internal_ip": _private(ip_address, "IP address", "10.0.0.5"),
    "blocks": _blocks,
}
_CHECKS: Final[dict[str, Check]] = {
    "name": rules.name,
    "blocks": _blocks,
    "ssh_config": _ssh_config,
    "env": env_violations,
    "price": rules.money,
    "nodes": _nodes,
    **RENTAL_CHECKS,
}
