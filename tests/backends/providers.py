"""What the contract needs of each type of backend: a provider to call, and ways to upset it.

A new type joins by adding a class like CommandProvider to PROVIDERS.
"""

import contextlib
from dataclasses import replace

from skerry.offers.v1.offers_pb2 import Offer
from tests.clouds.aws import Aws
from tests.clouds.gcp import Gcp
from tests.clouds.lambda_cloud import Lambda
from tests.support.provider import ExampleProvider

_FAULTY = """
[ -e down ] && { echo 'the provider is down' >&2; exit 1; }
[ -e lose-reply ] && { rm lose-reply; "$@" > /dev/null; exit 1; }
exec "$@"
"""


class CommandProvider:
    offer = Offer(backend="example", region="here", instance_type="small")
    other_offer = Offer(backend="example", region="here", instance_type="medium")

    def __init__(self, folder):
        self._example = ExampleProvider(folder)
        plain = self._example.settings
        command = ["/bin/sh", "-c", _FAULTY, "sh", *self._example.program]
        self.settings = replace(plain, options={**plain.options, "command": command})

    def close(self):
        self._example.__exit__()

    def billed(self):
        """The IDs of all that costs money, in any installation, seen from the provider's side."""
        return sorted(self._example.machines())

    def sell_out(self, offer):
        self._example.sell_out(offer.instance_type)

    def take_back(self, id_):
        self._example.vanish(id_)

    def lose_next_reply(self):
        (self._example.folder / "lose-reply").touch()

    @contextlib.contextmanager
    def outage(self):
        (self._example.folder / "down").touch()
        yield
        (self._example.folder / "down").unlink()


PROVIDERS = {"command": CommandProvider, "aws": Aws, "gcp": Gcp, "lambda": Lambda}


def start(type_, request):
    folder = request.getfixturevalue("tmp_path")
    needs = [request.getfixturevalue("moto")] if type_ == "aws" else []
    return contextlib.closing(PROVIDERS[type_](folder, *needs))
