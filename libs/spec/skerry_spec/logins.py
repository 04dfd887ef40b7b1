"""The places in a fleet's spec that may name an SSH key."""

from collections.abc import Iterator

from skerry.fleets.v1.spec_pb2 import FleetSpec, ProxyJump, SshConfig, SshHost


def logins(spec: FleetSpec) -> Iterator[tuple[str, SshConfig | SshHost | ProxyJump]]:
    """Each with its field's path."""
    yield "ssh_config", spec.ssh_config
    yield "ssh_config.proxy_jump", spec.ssh_config.proxy_jump
    for index, host in enumerate(spec.ssh_config.hosts):
        yield f"ssh_config.hosts[{index}]", host
        yield f"ssh_config.hosts[{index}].proxy_jump", host.proxy_jump
