"""A team's use of Skerry, which leaves a little of everything that it stores."""

import json
import shutil
from base64 import b64encode
from datetime import timedelta
from pathlib import Path

import yaml

from skerry import Client
from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER, ROLE_VIEWER
from skerry.fleets.v1.fleets_pb2 import INSTANCE_STATUS_IDLE
from skerry.runs.v1.runs_pb2 import ROLLOUT_STATE_COMPLETE, RUN_STATUS_WAITING
from tests.released import hosts
from tests.released.questions import FLEETS, RUNS
from tests.support.catalogs import COLUMNS
from tests.support.jobs import gate
from tests.support.waiting import PATIENCE, until

STRAY = "00000000-0000-4000-8000-000000000000"
_KEPT = ("upload", "log", "event", "metrics", "audit")
_PRINT_INPUTS = {"env": ["WORD=${{ secrets.WORD }}"], "files": ["notes.txt"]}
_SERVE = "exec python3 -m http.server --bind 127.0.0.1 $PORT 2> /dev/null"


def furnish(home):
    """Returns the text of config.yml."""
    (home / "keys").mkdir(parents=True)
    (home / "keys/encryption-key").write_bytes(b64encode(b"for tests only; it is no secret."))
    (home / "keys/service-token").write_text("for-tests-only-and-no-secret-at-all")
    shutil.copy(Path(__file__).with_name("provider.py"), home)
    (home / "machines.json").write_text(json.dumps({STRAY: ""}))
    row = "small,here,36,2,8,0,,,False,100,,,x86,{}"
    (home / "catalog.csv").write_text(f"{','.join(COLUMNS)}\n{row}\n")
    command = ["./provider.py", "machines.json", *map(str, hosts.ADDRESSES["rented"])]
    backend = {"name": "cloud", "type": "command", "command": command, "catalog": "catalog.csv"}
    return yaml.safe_dump(
        {
            "local_fleet": {"price": 1.2},
            "backends": [{**backend, "billing_minimum": "1m"}],
            "metrics_interval": "1s",
            **{f"{what}_retention": "3650d" for what in _KEPT},
        }
    )


def rented_key(home):
    return "".join(json.loads((home / "machines.json").read_text() or "{}").values())


class Story:
    def __init__(self, system, folder):
        self._system, self._admin, self._folder = system, system.client, folder
        self.tokens = {"admin": system.token}
        (folder / "notes.txt").write_text("uploaded\n")

    def form_a_team(self):
        admin = self._admin
        admin.create_project("lab")
        for user, role in (("ann", ROLE_ADMIN), ("bob", ROLE_VIEWER), ("gone", ROLE_MEMBER)):
            admin.create_user(user)
            admin.set_member(user, role, "lab")
            self.tokens[user] = admin.create_token(user, description="for tests only").token
        admin.delete_user("gone")
        admin.rotate_signing_key()
        self.tokens["newer key"] = admin.create_token("ann", timedelta(days=36_000)).token
        self.tokens["revoked"] = (revoked := admin.create_token("bob")).token
        admin.revoke_token(revoked.id)
        admin.add_ssh_key(hosts.public_key("bob"), "bob")
        with Client(self._system.address, self.tokens["ann"], "lab") as ann:
            ann.add_ssh_key(hosts.public_key("ann"))
            ann.set_secret("WORD", "for tests only")
            ann.apply_budget("{type: budget, name: monthly, limit: 1000000, action: stop}")
            ann.apply_budget("{type: budget, name: anns, limit: 0.01, user: ann, action: warn}")
        admin.set_secret("UNUSED", "for tests only")

    def make_fleets(self, interview, own, rented):
        hosts.authorize(own, hosts.public_key("fleet"))
        login = {"user": "root", "port": own.port, "ssh_key": hosts.private_key("fleet")}
        rack = {"type": "fleet", "name": "rack", "blocks": "shared", "price": 72}
        rack["ssh_config"] = {**login, "hosts": [own.address]}
        self._skerry("ann", "apply", "-f", "-", "-y", file=rack)
        pool = "{type: fleet, name: pool, nodes: 1, blocks: shared, tags: {team: lab}}"
        interview.apply(FLEETS + "ApplyFleet", project="lab", request_id="pool", yaml=pool)
        hosts.authorize(rented, until(lambda: rented_key(self._system.home)))
        with self._client("ann") as ann:
            until(lambda: _statuses(ann.get_fleet("pool")) == [INSTANCE_STATUS_IDLE])
            ann.apply_fleet("{type: fleet, name: old, nodes: 0..2, spot_policy: auto}")
            ann.delete_fleet("old")
            until(lambda: len(list(ann.list_fleets())) == 2)

    def finish_runs(self, interview):
        hello = "{type: task, name: hello, commands: [echo hello]}"
        interview.apply(RUNS + "ApplyRun", request_id="hello", yaml=hello)
        self._system.finish(self._admin.get_run("hello"))
        with self._client("ann") as ann:
            commands = ['echo "$WORD"', "cat notes.txt", r"printf '\0\377\n'", "sleep 3"]
            gpu = {"resources": {"gpu": "H100:1"}, "tags": {"model": "small"}, "max_cost": 100}
            self._apply("train", commands=commands, **gpu, **_PRINT_INPUTS)
            retry = {"on_events": ["error"], "max_attempts": 2, "backoff": "1s"}
            self._apply("flaky", commands=["echo try $SKERRY_ATTEMPT", "exit 7"], retry=retry)
            self._apply("desk", "dev-environment", ide="vscode", fleets=["pool"])
            ann.stop_run(ann.wait_run("desk", "running", PATIENCE).id)
            for version in ("1", "2"):
                self._apply("web", "service", port="auto", commands=[_SERVE], env={"V": version})
                until(lambda: _has_rolled_out(ann.get_run("web")))
            ann.rollback_run("web")
            until(lambda: _has_rolled_out(ann.get_run("web")))
            ann.stop_run("web")
            for run in list(ann.list_runs()):
                ann.wait_run(run.id, "finished", PATIENCE)
            until(lambda: all(run.cost_usd for run in ann.list_runs()))

    def leave_runs_active(self, go):
        """`overnight` ends once there is the file `go`, and `queued` waits for its GPUs."""
        gpus = {"resources": {"gpu": 2}}
        self._apply("overnight", commands=["echo before", gate(go), "echo after; exit 3"], **gpus)
        self._apply("desk", "dev-environment", init=["echo at work"], fleets=["pool"])
        self._apply("leap-day", commands=["true"], schedule="0 0 29 2 *")
        site = {"port": "auto", "commands": [_SERVE], "files": ["notes.txt"], "fleets": ["local"]}
        self._apply("site", "service", "admin", **site)
        with self._client("ann") as ann:
            until(lambda: list(ann.stream_logs("overnight")) and list(ann.stream_logs("desk")))
            until(lambda: ann.get_run("leap-day").status == RUN_STATUS_WAITING)
        self._apply("queued", commands=['echo "$WORD"', "cat notes.txt"], **gpus, **_PRINT_INPUTS)
        until(lambda: _has_rolled_out(self._admin.get_run("site")))

    def _client(self, user):
        return Client(self._system.address, self.tokens[user], "lab")

    def _apply(self, name, kind="task", user="ann", **keys):
        file = {"type": kind, "name": name, "fleets": ["rack"], **keys}
        self._skerry(user, "apply", "-f", "-", "-y", "-d", file=file)

    def _skerry(self, user, *arguments, file):
        env = {"SKERRY_TOKEN": self.tokens[user]}
        env["SKERRY_PROJECT"] = "main" if user == "admin" else "lab"
        text = yaml.safe_dump(file).encode()
        self._system.skerry(*arguments, stdin=text, env=env, cwd=self._folder)


def _statuses(fleet):
    return [instance.status for instance in fleet.instances]


def _has_rolled_out(run):
    return run.service.rollout == ROLLOUT_STATE_COMPLETE
