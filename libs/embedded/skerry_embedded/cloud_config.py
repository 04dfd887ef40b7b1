"""The keys of the `aws`, `gcp` and `lambda` backends. Nothing here looks for credentials."""

import re
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network
from typing import Any, Final

import yaml

from skerry.money import parse_usd
from skerry_chassis.clouds import AWS_REGIONS
from skerry_embedded.backend_entry import Entry, parse_argument, parse_url, path_from
from skerry_embedded.config_nodes import parse_seconds
from skerry_spec.problems import quote
from skerry_spec.scalars import BOOLEANS

LEAST_DEAD_MAN_SECONDS: Final = 600

_COMMON: Final = (
    *("image", "public_ip", "ssh_sources", "ssh_port", "pin_host_key"),
    *("endpoint", "timeout", "listing_lag"),
)
_SELF_ENDING: Final = (*_COMMON, "disk_price", "dead_man_after")
AWS_KEYS: Final = (
    *_SELF_ENDING,
    *("access_key", "secret_key", "profile", "vpcs", "subnets", "instance_profile"),
)
GCP_KEYS: Final = (
    *_SELF_ENDING,
    *("project", "credentials_file", "network", "subnet", "service_account"),
)
LAMBDA_KEYS: Final = (*_COMMON, "api_key", "rate_limit_factor")

_GCP_NAME: Final = r"[a-z][a-z0-9-]{0,62}"
_GCP_PROJECT: Final = rf"(?:[a-z0-9.-]+:)?{_GCP_NAME}"


def _like(pattern: str, what: str, example: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value.strip(), re.ASCII):
            raise ValueError(f"{quote(value)} is not {what}; write one like `{example}`")
        return value.strip()

    return parse


_aws_region = _like(r"(?i:[a-z]+(?:-[a-z]+)+-[0-9]+)", "a region of AWS", "us-east-1")
_aws_image = _like(r"ami-[0-9a-f]+|/[\w./-]+", "an AMI's ID or an SSM parameter", "ami-0abc1234")
_gcp_image = _like(
    rf"projects/{_GCP_PROJECT}/global/images/(?:family/)?{_GCP_NAME}",
    "an image's path",
    "projects/my-project/global/images/family/my-family",
)
_gcp_network = _like(
    rf"(?:projects/{_GCP_PROJECT}/global/networks/)?{_GCP_NAME}", "a network", "default"
)


def aws_regions(entry: Entry) -> tuple[str, ...]:
    """A listing asks each region, so "all" means those that every account has."""
    return tuple(one.lower() for one in entry.many("regions", _aws_region)) or AWS_REGIONS


def aws_options(entry: Entry) -> Mapping[str, Any]:
    stated = entry.values.keys()
    for key, other in (("access_key", "secret_key"), ("secret_key", "access_key")):
        if other in stated and key not in stated:
            entry.refuse(key, f"this is missing; give it, or remove `{other}`")
    for key, other in (("profile", "access_key"), ("vpcs", "subnets")):
        if key in stated and other in stated:
            entry.refuse(key, f"`{other}` is given too; keep one of them")
    return _options(
        entry,
        images=_some(entry, "image", _aws_image),
        access_key=entry.value("access_key", _secret),
        secret_key=entry.value("secret_key", _secret),
        profile=entry.value("profile", parse_argument),
        vpcs=_some(entry, "vpcs", _like(r"vpc-[0-9a-f]+", "a VPC's ID", "vpc-0abc1234")),
        subnets=_some(entry, "subnets", _like(r"subnet-[0-9a-f]+", "an ID", "subnet-0abc1234")),
        instance_profile=entry.value("instance_profile", _like(r"[\w+=,.@-]+", "a name", "jobs")),
    )


def gcp_options(entry: Entry) -> Mapping[str, Any]:
    image = entry.value("image", _gcp_image)
    account = _like(r"[\w.-]+@[\w.-]+", "an address", "jobs@my-project.iam.gserviceaccount.com")
    return _options(
        entry,
        images=image and [image],
        project=entry.value("project", _like(_GCP_PROJECT, "a project's ID", "my-project")),
        credentials_file=entry.value(
            "credentials_file", lambda value: path_from(entry.home, _file(value))
        ),
        network=entry.value("network", _gcp_network),
        subnet=entry.value("subnet", _like(_GCP_NAME, "a subnet's name", "gpus")),
        service_account=entry.value("service_account", account),
    )


def lambda_options(entry: Entry) -> Mapping[str, Any]:
    image = entry.value("image", _like(r"[\w.-]+", "an image's family", "lambda-stack-24-04"))
    return _options(
        entry,
        images=image and [image],
        api_key=entry.value("api_key", _secret),
        rate_limit_factor=entry.value("rate_limit_factor", _number_up_to(1000)),
    )


def _options(entry: Entry, **own: Any) -> Mapping[str, Any]:
    """Only those that are stated."""
    options = {
        "public_ip": entry.value("public_ip", _truth),
        "ssh_sources": _some(entry, "ssh_sources", _addresses),
        "ssh_port": entry.value("ssh_port", _number_up_to(65535)),
        "pin_host_key": entry.value("pin_host_key", _truth),
        "endpoint": entry.value("endpoint", _endpoint),
        "timeout": entry.value("timeout", parse_seconds),
        "listing_lag": entry.value("listing_lag", parse_seconds),
        "disk_nanos": entry.value("disk_price", _disk_price),
        "dead_man_seconds": entry.value("dead_man_after", _dead_man_seconds),
        **own,
    }
    return {key: value for key, value in options.items() if value is not None}


def _some(entry: Entry, key: str, parse: Callable[[str], str]) -> list[str] | None:
    node = entry.values.get(key)
    if isinstance(node, yaml.SequenceNode) and not node.value:
        entry.refuse(key, "this list is empty; name one, or remove the key")
    return entry.many(key, parse) or None


def _secret(value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value.strip()) or value.strip().startswith("$"):
        raise ValueError(
            "this is not a key; paste it on one line, or remove it to use the environment's"
        )
    return value.strip()


def _file(value: str) -> str:
    if not value.strip() or "{" in value or not value.isprintable():
        raise ValueError("this is not a path; save the key in a file, and name that")
    return value.strip()


def _truth(value: str) -> bool:
    if value.strip().lower() not in BOOLEANS:
        raise ValueError(f"{quote(value)} is neither `true` nor `false`; write one of them")
    return BOOLEANS[value.strip().lower()]


def _number_up_to(most: int) -> Callable[[str], int]:
    def parse(value: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", value.strip()) or not 1 <= int(value) <= most:
            raise ValueError(f"{quote(value)} is out of range; use a number from 1 to {most}")
        return int(value)

    return parse


def _addresses(value: str) -> str:
    try:
        return str(IPv4Network(value.strip()))
    except ValueError:
        remedy = "write one like `203.0.113.7` or `10.0.0.0/8`"
        raise ValueError(f"{quote(value)} is not an IPv4 address or range; {remedy}") from None


def _endpoint(value: str) -> str:
    try:
        return parse_url(value.strip()).rstrip("/")
    except ValueError:
        raise ValueError("this URL cannot be used; write `https://host/path`") from None


def _disk_price(value: str) -> int:
    if (nanos := parse_usd(value)) > parse_usd("10"):
        raise ValueError(f"{quote(value)} is too high; give USD for one GB and month, like `0.08`")
    return nanos


def _dead_man_seconds(value: str) -> int:
    """0 means never."""
    if BOOLEANS.get(value.strip().lower()) is False:
        return 0
    if (seconds := parse_seconds(value)) < LEAST_DEAD_MAN_SECONDS:
        raise ValueError(f"{quote(value)} leaves no time to boot; use 10m or more, or `off`")
    return seconds
