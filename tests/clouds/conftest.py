import os
import socket
from ipaddress import ip_address

import pytest

from skerry_chassis.clouds import CLOUDS
from tests.backends.providers import start


def pytest_itemcollected(item):
    if item.path.parent.name == "clouds":
        item.add_marker(pytest.mark.clouds)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """No SDK finds this computer's own credentials, or reaches beyond it."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "LAMBDA_")) and "METADATA_DISABLED" not in name:
            monkeypatch.delenv(name)
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "CLOUDSDK_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    strays, resolve = [], socket.getaddrinfo

    def checked(host, *arguments, **keywords):
        if not (str(host)[0].isdigit() and ip_address(host).is_loopback):
            strays.append(host)
            raise socket.gaierror("not loopback")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", checked)
    yield
    assert strays == []


@pytest.fixture(params=CLOUDS)
def cloud(request):
    with start(request.param, request) as cloud:
        yield cloud
