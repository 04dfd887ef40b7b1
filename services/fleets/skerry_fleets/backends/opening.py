"""From the operator's settings to backends that can be called.

Each cloud's modules are loaded only by a server that has such a backend.
"""

from collections.abc import Callable, Iterable, Mapping

from skerry_chassis.backends import BackendSettings
from skerry_chassis.clouds import AWS_REGIONS
from skerry_fleets.backends.bounded import BoundedBackend
from skerry_fleets.backends.cloud import Account
from skerry_fleets.backends.command import CommandBackend
from skerry_fleets.backends.protocol import Backend
from skerry_fleets.backends.regions import Regions


def _command(settings: BackendSettings, installation: str) -> Backend:
    return BoundedBackend(CommandBackend(settings, installation))


def _aws(settings: BackendSettings, installation: str) -> Backend:
    from skerry_fleets.backends.aws.calls import Sdk
    from skerry_fleets.backends.aws.region import AwsRegion

    account = Account(settings, installation)
    sdk = Sdk(account)
    return Regions(
        settings.regions or AWS_REGIONS, lambda name: BoundedBackend(AwsRegion(account, sdk, name))
    )


def _gcp(settings: BackendSettings, installation: str) -> Backend:
    from skerry_fleets.backends.gcp.backend import GcpBackend

    return BoundedBackend(GcpBackend(Account(settings, installation)))


def _lambda(settings: BackendSettings, installation: str) -> Backend:
    from skerry_fleets.backends.lambda_cloud.backend import LambdaBackend

    return BoundedBackend(LambdaBackend(Account(settings, installation)))


TYPES: Mapping[str, Callable[[BackendSettings, str], Backend]] = {
    "command": _command,
    "aws": _aws,
    "gcp": _gcp,
    "lambda": _lambda,
}


def open_backends(settings: Iterable[BackendSettings], installation: str) -> Mapping[str, Backend]:
    """Those that launch machines, by name. Nothing is called yet."""
    return {one.name: TYPES[one.type](one, installation) for one in settings if one.launches}
