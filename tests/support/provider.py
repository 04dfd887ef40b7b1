"""The example provider, behind a wrapper that records its calls and can hold back a reply."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from skerry_chassis.backends import BackendSettings
from tests.support.sshd import SYSTEM_PATH
from tests.support.system import unique_name
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples/elastic"

_WRAPPER = """\
folder=$1; shift
for verb; do :; done
request=$(cat)
printf '%s %s\\n' "$verb" "$request" >> "$folder/calls"
reply=$(printf %s "$request" | "$@") || exit
while [ -e "$folder/hold-$verb" ]; do sleep 0.02; done
printf %s "$reply"
"""


class ExampleProvider:
    """Use it as a context manager. `config` is the `backends` key of a config.yml."""

    def __init__(self, folder, name="example", boot_seconds=0, catalog=EXAMPLE / "catalog.csv"):
        if not shutil.which("sshd", path=SYSTEM_PATH):
            pytest.skip("there is no sshd: install openssh-server")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "calls").touch()
        (self.folder / "wrapper").write_text(_WRAPPER)
        self.program = [sys.executable, "-BES", str(EXAMPLE / "provider.py")]
        self.program += ["--state", str(folder), "--catalog", str(catalog)]
        command = ["/bin/sh", str(self.folder / "wrapper"), str(folder), *self.program]
        command += ["--boot-seconds", str(boot_seconds)]
        self.entry = {"name": name, "type": "command", "command": command, "catalog": str(catalog)}
        self.config = yaml.safe_dump({"backends": [self.entry]})
        options = {"command": command, "directory": str(folder), "listing_lag": 0}
        self.settings = BackendSettings(name, "command", str(catalog), options=options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.recover()
        for id_ in self.machines():
            self.vanish(id_)

    def machines(self):
        """Each one's folder, by its ID."""
        return {port.parent.name: port.parent for port in self.folder.glob("*/*/port")}

    def calls(self, verb):
        """The requests so far."""
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        return [json.loads(line.partition(" ")[2]) for line in lines if line.startswith(verb)]

    def sell_out(self, *instance_types):
        (self.folder / "sold-out").write_text("\n".join(instance_types))

    def hold_replies(self, verb):
        (self.folder / f"hold-{verb}").touch()

    def release_replies(self, verb):
        (self.folder / f"hold-{verb}").unlink()

    def recover(self):
        self.sell_out()
        for hold in self.folder.glob("hold-*"):
            hold.unlink()

    def vanish(self, id_):
        """Remove a machine without a word to Skerry."""
        self.call("delete", installation=self.machines()[id_].parent.name, id=id_)

    def call(self, verb, **request):
        stdin = json.dumps(request).encode()
        return json.loads(subprocess.check_output([*self.program, verb], input=stdin))

    def processes(self):
        """Those that run in a machine's folder, or name one."""
        found = psutil.process_iter(["cmdline", "cwd", "status"])
        return [
            one
            for one in found
            if one.info["status"] != psutil.STATUS_ZOMBIE
            and str(self.folder) in str(one.info)
            and not any(word in ("create", "list", "delete") for word in one.info["cmdline"] or ())
        ]


class RentedFleet:
    """A fleet of the provider's machines, which are all given back at the end."""

    def __init__(self, system, provider, **keys):
        self._client, self._provider = system.client, provider
        self.name = unique_name("fleet")
        self._text = yaml.safe_dump({"type": "fleet", "name": self.name, **keys})

    def __enter__(self):
        self._client.apply_fleet(self._text)
        return self

    def __exit__(self, *_):
        self._provider.recover()
        for run in self._client.list_runs(active_only=True):
            self._client.stop_run(run.id, abort=True)
        self._client.delete_fleet(self.name)
        until(lambda: self.name not in [one.name for one in self._client.list_fleets()])
        assert self._provider.machines() == {}

    def instances(self):
        return list(self._client.get_fleet(self.name).instances)

    def orders(self):
        return [one for one in self._provider.calls("create") if one["fleet"] == self.name]
