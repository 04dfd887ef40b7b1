"""Users of a running Skerry, and their keys."""

import contextlib
import subprocess

import pytest

from skerry import Client, SkerryError
from tests.support.system import unique_name


class Team:
    def __init__(self, system):
        self.system = system
        self._clients = []

    @property
    def admin(self):
        return self.system.client

    def client(self, token, project="main"):
        self._clients.append(Client(self.system.address, token, project))
        return self._clients[-1]

    def project(self):
        return self.admin.create_project(unique_name("project")).name

    def user(self, role=None, project="main"):
        """A new user's name and client."""
        name = self.admin.create_user(unique_name("user")).name
        if role:
            self.admin.set_member(name, role, project)
        return name, self.client(self.admin.create_token(name).token, project)

    def close(self):
        for client in self._clients:
            client.close()


@contextlib.contextmanager
def refused(reason):
    with pytest.raises(SkerryError) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


def ask_every_service(client):
    """What each service says to the client: "" if it answers, or its reason."""
    reasons = []
    listings = (client.list_members, client.list_runs, client.list_fleets)
    for call in (*listings, lambda: client.list_offers().offers, lambda: _costs(client)):
        try:
            list(call())
        except SkerryError as error:
            reasons.append(error.reason)
        else:
            reasons.append("")
    return set(reasons)


def _costs(client):
    return client.get_run_costs(["00000000-0000-0000-0000-000000000000"])


def make_key(folder, *options):
    """The paths of a new private key and its public one."""
    private = folder / unique_name("key")
    command = ["ssh-keygen", "-q", "-N", "", "-C", "ann at home", "-f", private]
    subprocess.run([*command, *(options or ("-t", "ed25519"))], check=True)
    return private, private.with_suffix(".pub")
