"""The manual's commands and examples, typed as they stand."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from skerry import Client
from skerry.home import read_credentials
from skerry.runs.v1.runs_pb2 import RUN_STATUS_DONE, RUN_STATUS_STOPPED
from tests.docs.pages import ABOUT_THE_TESTS, EXAMPLES, PAGES, Section, page
from tests.docs.reader import Reader, swapped
from tests.support.gpus import StandInGpus
from tests.support.ports import free_ports
from tests.support.postgres import running_postgres
from tests.support.sshd import SYSTEM_PATH, Sshd
from tests.support.system import NO_DOCKER, System
from tests.support.tools import REPOSITORY, tool
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

FOLLOWED, USED = set(), set()

# The commands that are only parsed here, and why.
NOT_FOLLOWED = {
    "README.md#skerry": "tests/e2e/test_install.py runs the demo",
    "docs/agent.md#the-host-agent": "tests/agent starts and stops the bundle",
    "docs/backup.md#external-postgresql": "tests/operations restores a dump made by hand",
    "docs/deploy.md#backing-up": "it needs the public images",
    "docs/deploy.md#compose": "it needs the public images",
    "docs/deploy.md#helm": "it needs a cluster",
    "docs/deploy.md#the-image": "it needs the public images",
    "docs/gcp.md#permissions": "it needs an account",
    "docs/telemetry.md#traces": "tests/telemetry starts a server with a collector",
    "examples/node/README.md#a-client-in-node": "tests/tls runs it",
}
# The examples that another test runs, and that test.
RUN_ELSEWHERE = {
    "examples/all-reduce/all_reduce.py": "tests/faults/test_nodes.py",
    "examples/node/": "tests/tls/test_over_tls.py",
}
FREE_PORTS = {"skerry up --detach": "skerry up --detach --port 0"}


def follows(language="sh", **places):
    """Gives the test the Section at each place."""
    FOLLOWED.update((place, language) for place in places.values())
    sections = [Section(place, language) for place in places.values()]
    return pytest.mark.parametrize(list(places), [sections], ids=[language])


def uses(*examples):
    USED.update(f"examples/{name}" for name in examples)
    return lambda test: test


def test_every_command_block_is_followed_or_has_a_reason_not_to_be():
    runnable = {
        (f"{name}#{block.anchor}", block.language)
        for name in PAGES
        for block in page(name).blocks
        if block.language in ("sh", "python") and name not in ABOUT_THE_TESTS
    }

    assert runnable - FOLLOWED == {(section, "sh") for section in NOT_FOLLOWED}


def test_every_example_is_used():
    unused = [name for name in EXAMPLES if name not in USED and not name.endswith("README.md")]

    assert [name for name in unused if not name.startswith(tuple(RUN_ELSEWHERE))] == []
    for name, test in RUN_ELSEWHERE.items():
        assert Path(name).parts[1] in (REPOSITORY / test).read_text()


def test_a_command_that_fails_ends_the_walk(reader):
    with pytest.raises(AssertionError, match="absent"):
        reader.types("skerry get absent | cat\necho done")


@uses("hello.yml", "service.yml", "budget.yml")
@follows(use="README.md#use-it", costs="docs/costs.md#costs-and-budgets", table="docs/cli.md#json")
def test_the_readme_on_one_machine(system, reader, use, costs, table):
    task_block, service_block = use

    said = reader.types(task_block, without=["source .venv/bin/activate", "skerry up --detach"])
    assert "step 3 of 3" in said
    assert re.search(r"(?m)^hello +done", said)

    said = reader.types(service_block)
    assert "Hello from replica" in said
    assert "Ahoy from replica" not in said
    assert system.finish(system.client.get_run("greeter")).status == RUN_STATUS_STOPPED
    assert "monthly" in [budget.name for budget in system.client.list_budgets()]

    assert "The totals agree" in reader.types(*costs)
    exported = csv.DictReader((reader.folder / "costs.csv").read_text().splitlines())
    assert {"hello", "greeter"} <= {row["ResourceName"] for row in exported}
    assert re.search(r"(?m)^hello\tRUN_STATUS_DONE\t\d", reader.types(*table))


@uses("train/train.yml", "train/points.csv", "train/code/train.py")
@follows(train="examples/train/train.yml#", secret="docs/inputs.md#secrets")
@follows(prompt="docs/cli.md#secret", apply="docs/cli.md#apply", schema="docs/cli.md#completion")
def test_secrets_files_and_arguments(system, reader, train, secret, prompt, apply, schema):
    assert "After 300 epochs: y = 2.00x + 1.00" in reader.types(*train)

    reader.write("token.txt", "token")
    reader.write("key.pem", "key")
    reader.types(*secret)
    reader.types(*prompt)
    assert {"HF_TOKEN", "DEPLOY_KEY"} <= {one.name for one in system.client.list_secrets()}

    commands = ['printf "%s|" "$HF_TOKEN" ${{ run.args }}']
    reader.write("train.yml", yaml.safe_dump({"type": "task", "commands": commands}))
    reader.environment["HF_TOKEN"] = "mine"
    assert "mine|--lr|0.01|--note|second try|" in reader.types(*apply)

    reader.types(*schema)
    assert "$schema" in json.loads((reader.folder / "skerry.schema.json").read_text())


@follows("python", first="docs/python.md#the-python-client", files="docs/python.md#files-and-repos")
def test_the_python_client(system, reader, first, files):
    assert "hello\nexit code 0 cost " in reader.runs_python(*first)

    reader.write("train.py", "print('trained')")
    assert "packing" in reader.runs_python(*files)
    run = system.finish(next(system.client.list_runs()))
    assert (run.status, system.log(run)) == (RUN_STATUS_DONE, b"trained\n")


@follows(login="docs/api.md#the-api", grpcurl="docs/api.md#grpcurl", curl="docs/api.md#curl")
def test_grpcurl_and_curl(system, reader, login, grpcurl, curl):
    reader.finds(tool("grpcurl"))

    said = reader.types("".join([*login, *grpcurl, *curl]), {"127.0.0.1:7420": system.address})

    assert b"Hello from grpcurl\n" in b"".join(map(b64decode, re.findall(r'"data": "(.*?)"', said)))
    assert said.endswith("Hello from curl\n")


@follows(serve="docs/services.md#services")
@follows("python", models="docs/routing.md#models")
def test_a_service_and_its_model(system, reader, serve, models):
    (file,) = Section("docs/services.md#services", "yaml")
    server = "echo Served > index.html; touch health; exec python3 -m http.server"
    file = swapped(file, {"exec uvicorn app:app --host": f"{server} --bind", "--port ": ""})
    reader.write("api.yml", f"{file}model: {{name: tiny, probe: false}}\n")
    address = {"127.0.0.1:7421": system.json("status")["services"]}

    assert reader.types(*serve, address).endswith("Served\n")
    assert reader.runs_python(*models, address) == "['tiny']\n"


@uses("dev.yml")
@follows(ssh="docs/ssh.md#a-way-in", bare="docs/ssh.md#without-the-cli")
@follows(metrics="docs/metrics.md#metrics")
def test_ways_into_a_job(system, reader, ssh, bare, metrics):
    reader.types("skerry apply -f examples/dev.yml --name train -d")
    # A shell waits for typing, and the rest reads the real ~/.ssh/config: see tests/e2e.
    (command,) = [line for line in "".join(ssh).splitlines() if " -- " in line]

    assert reader.types(command, {"nvidia-smi -L": "printenv SKERRY_RUN_NAME"}).endswith("train\n")
    assert re.search("Memory|no samples of train", reader.types(*metrics))

    reader.types("ssh-keygen -q -t ed25519 -N '' -f key && skerry ssh-key add key.pub")
    port = system.json("status")["ssh"].rpartition(":")[2]
    own = f"-p {port} -F /dev/null -i key -o UserKnownHostsFile=hosts -o StrictHostKeyChecking=no"
    plain, _forward = "".join(bare).splitlines()
    assert reader.types(f"{plain} echo inside", {"-p 7422": own}).endswith("inside\n")
    until(lambda: system.log(system.client.get_run("train")) == b"Ready\n", "its `init`")


@uses("fleet.yml", "gpu.yml")
@follows(readme="README.md#your-own-hosts", own="examples/fleet.yml#")
@follows(fleets="docs/fleets.md#fleets")
def test_hosts_of_ones_own(system, reader, readme, own, fleets):
    file = yaml.safe_load((REPOSITORY / "examples/fleet.yml").read_text())
    mine = {"examples/fleet.yml": "fleet.yml"}
    with Sshd(ordinary_user=True, env=NO_DOCKER) as host:
        StandInGpus(host.bin, 2, python=host.bin / "python3")
        file["ssh_config"] = {"hosts": [host.fleet_entry()]}
        reader.write("fleet.yml", yaml.safe_dump(file))
        try:
            said = reader.types(*readme, mine | {"apply -f examples/gpu": "plan -f examples/gpu"})
            assert "Docker" in said
            reader.types(*own, mine)
            said = reader.types(*fleets)
        finally:
            system.skerry("fleet", "delete", "gpus", "-y", "--force", check=False)

        assert "H100" in said
        assert "gpus: deleted" in said
        assert not host.agent_dir.exists()


@uses("elastic/catalog.csv", "elastic/config.yml.example", "elastic/fleet.yml", "elastic/task.yml")
@uses("elastic/machine.py", "elastic/provider.py", "cloud-fleet.yml", "vllm.yml")
@uses("all-reduce/task.yml")
@follows(elastic="examples/elastic/README.md#an-elastic-fleet-with-no-cloud-account")
@follows(readme="README.md#rented-machines", offers="docs/plans.md#offers")
@follows(refused="docs/plans.md#when-nothing-fits")
def test_rented_machines(tmp_path, elastic, readme, offers, refused):
    if not shutil.which("sshd", path=SYSTEM_PATH):
        pytest.skip("there is no sshd: install openssh-server")
    start, stock_out, end = elastic
    system = System(tmp_path / "home")
    reader = Reader(system, tmp_path / "reader")

    def plan(name):
        return system.json("plan", "-f", REPOSITORY / "examples" / name)

    def gpus_paid_for():
        return {group["key"] for group in system.json("cost", "--by", "gpu")["groups"]}

    try:
        assert "This job has GPU GPU-" in reader.types(start, {"$(mktemp -d)": system.home})
        reader.types(stock_out)
        until(lambda: gpus_paid_for() >= {"L4", "H100"}, "both machines to be in the ledger")

        assert "h100-8" in reader.types(*readme)
        assert "h100-8" in reader.types(*offers)
        assert plan("vllm.yml")["outcome"] == "PLAN_OUTCOME_LAUNCH"
        assert plan("all-reduce/task.yml")["rejections"][0]["reason"].endswith("NODES")

        reader.write("train.yml", "{type: task, commands: [work], spot_policy: spot}")
        system.skerry("fleet", "delete", "cloud", "-y")
        (lines,) = refused
        is_placed, make_room = lines.splitlines()
        reader.types(f"if {is_placed}; then exit 1; fi\n{make_room}\n{is_placed}")

        said = reader.types(end)
    finally:
        system.down()
        left = list(system.home.glob("example-machines/*/*/port"))
        for port in left:
            request = {"installation": port.parents[1].name, "id": port.parent.name}
            delete = [sys.executable, "elastic/provider.py", "delete"]
            subprocess.run(delete, input=json.dumps(request), text=True, cwd=system.home)

    assert left == []
    assert "Still billing" not in said


@follows(by_hand="docs/serve.md#running-the-parts-one-by-one")
def test_the_parts_one_by_one(tmp_path, by_hand):
    (script,) = by_hand
    reader = Reader(System(tmp_path / "home"), tmp_path / "reader")
    addresses = set(re.findall(r"127\.0\.0\.1:\d+", script))
    ports = zip(addresses, free_ports(len(addresses)), strict=True)
    swaps = {address: f"127.0.0.1:{port}" for address, port in ports}
    stop_at_the_end = "trap 'kill $(jobs -p); wait' EXIT"
    use = (
        "for try in $(seq 120); do skerry cost --verify && skerry ps && exit; sleep 1; done; false"
    )

    with running_postgres(tmp_path / "postgres") as postgres:
        swaps["postgresql://skerry@127.0.0.1/skerry"] = shlex.quote(postgres.url())
        said = reader.types(f"{stop_at_the_end}\n{script}{use}", swaps)

    assert "The totals agree" in said
    assert not list((reader.folder / "run/gateway").glob("backends-*"))


@follows(tls="docs/tls.md#tls-and-remote-servers", renewal="docs/tls.md#renewing")
@follows(access="docs/access.md#users-projects-and-tokens", grpcurl="docs/api.md#with-tls")
@follows(signing="docs/keys.md#the-signing-key", encryption="docs/keys.md#the-encryption-key")
@follows(backup="docs/backup.md#backup-and-restore", server="docs/server.md#running-the-server")
def test_a_teams_server(
    tmp_path, tls, renewal, access, grpcurl, signing, encryption, backup, server
):
    system, restored = System(tmp_path / "home"), System(tmp_path / "restored")
    (restored.home / "config.yml").unlink()
    admin, ann = Reader(system, tmp_path / "admin"), Reader(system, tmp_path / "ann")
    ann.environment["SKERRY_HOME"] = str(ann.folder / "home")
    ann.finds(tool("grpcurl"))
    (serve, log_in), (save, restore) = tls, backup
    try:
        here = {"~/.skerry": system.home, "skerry.example.com": "localhost"}
        admin.types(serve, here | {"--bind 0.0.0.0": "--port 0"})
        port = read_credentials(system.home).address.rpartition(":")[2]
        there = {"skerry.example.com:7420": f"localhost:{port}"}

        token = admin.types(*access).splitlines()[-1]
        shutil.copy(system.home / "tls.crt", ann.folder)
        assert "as ann, with lab" in ann.types(log_in, there, hidden=token)
        ann.environment["AUTH"] = f"authorization: Bearer {system.json('token', 'print')['token']}"
        assert "RunService" in ann.types(*grpcurl, there | {"ca.crt": "tls.crt"})

        admin.types(f"cd {system.home}; cp tls.crt new.crt; cp tls.key new.key\n{''.join(renewal)}")
        admin.types(save)

        (old_key,) = system.json("key", "list")["signing_keys"]
        admin.types(*signing, {" ID ": f" {old_key['id']} "})
        assert "token" in ann.types("if skerry ps; then exit 1; fi")
        assert "new key" in admin.types(*encryption)
        admin.types(*server, without=["skerry up --detach"])

        said = admin.types(restore, FREE_PORTS | {"~/restored": restored.home})
        # The backup is older than the retiring of the key that signed her token.
        assert "it works again" in said
        with Client(token=token, home=restored.home, project="lab") as client:
            assert client.get_current_user().name == "ann"
    finally:
        system.down()
        restored.down()
