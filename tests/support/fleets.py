"""SSH fleets, applied as a user applies them."""

import psutil
import yaml

from skerry.fleets.v1.fleets_pb2 import InstanceStatus
from skerry_agent import processes
from skerry_agent.folder import Folder
from tests.support.system import unique_name
from tests.support.waiting import until


class SshFleet:
    def __init__(self, system, *entries, **keys):
        """An entry is an Sshd, or an item of `ssh_config.hosts`."""
        self._system = system
        self.name = unique_name("fleet")
        self.entries = list(entries)
        self.keys = {"blocks": "shared", "runtime": "process", "price": 3600, **keys}

    def __enter__(self):
        self.apply()
        return self

    def __exit__(self, *_):
        for run in self._system.client.list_runs(active_only=True):
            self._system.client.stop_run(run.id, abort=True)
        self._system.skerry("fleet", "delete", self.name, "-y", "--force", check=False)

    def apply(self, *flags, check=True):
        hosts = [
            entry if isinstance(entry, dict) else entry.fleet_entry() for entry in self.entries
        ]
        document = {"type": "fleet", "name": self.name, "ssh_config": {"hosts": hosts}, **self.keys}
        text = yaml.safe_dump(document).encode()
        return self._system.skerry("apply", "-f", "-", "-y", *flags, stdin=text, check=check)

    def instances(self):
        return list(self._system.client.get_fleet(self.name).instances)

    def instance(self):
        (only,) = self.instances()
        return only

    def statuses(self):
        return [
            InstanceStatus.Name(one.status).removeprefix("INSTANCE_STATUS_")
            for one in self.instances()
        ]


def shim_of(host):
    """The host's shim, once it has one."""
    (found,) = until(lambda: processes.in_role(Folder(host.agent_dir), "shim")[:1], "the shim")
    return psutil.Process(found.pid)
