"""Enrolling, upgrading and removing hosts behind a real sshd."""

import io
import socket
import zipfile

import pytest
from sqlalchemy import delete, func, update

from skerry_agent import processes
from skerry_gateway import ssh_login
from skerry_gateway.tables import host_owner, hosts
from tests.gateway.rig import BUNDLE, access, login, running_gateway, wait_for_file
from tests.support.sshd import Sshd, make_key
from tests.support.system import files_under
from tests.support.tools import tool
from tests.support.waiting import eventually


@pytest.fixture
async def database(open_database):
    return await open_database("gateway")


@pytest.fixture
def sshd():
    with Sshd() as sshd:
        yield sshd


def shim_pid(sshd):
    return int((sshd.agent_dir / "shim.pid").read_text())


async def test_an_ordinary_user_behind_a_jump_host_runs_jobs_on_python_3_9(database, sshd):
    with Sshd(ordinary_user=True, python=tool("python3.9")) as inner:
        (inner.home / ".bashrc").write_text(r"printf 'Welcome\n\377 no newline'; echo oh >&2")
        env = {"TOKEN": "not-for-files", "WHO": "host", "DOCKER_HOST": f"unix://{inner.home}/none"}
        host = access(inner, jump=login(sshd), env=env)
        async with running_gateway(database) as gateway:
            facts = await gateway.enrol(host)
            said = await gateway.output(host, "echo $USER ${#TOKEN} $WHO", env={"WHO": "job"})

            assert said == f"{inner.user} 13 job\n"
            assert (sshd.connections(), inner.connections()) == (1, 1)
        assert facts.host_id == (inner.agent_dir / "host_id").read_text().strip()
        assert b"3.9" in processes.read_proc(shim_pid(inner), "maps")
        assert env["DOCKER_HOST"].encode() in processes.read_proc(shim_pid(inner), "environ")
        assert [name for name, data in files_under(inner.folder) if b"not-for-files" in data] == []
        assert not sshd.agent_dir.exists()


async def test_a_versioned_python_and_a_deep_folder_will_do(database, tmp_path):
    deep = tmp_path / ("it is deep " * 12) / "agent"
    with Sshd(python=None, env={"SKERRY_AGENT_DIR": deep}, shell="/bin/sh") as sshd:
        (sshd.bin / "python3.9").symlink_to(tool("python3.9"))
        async with running_gateway(database) as gateway:
            await gateway.enrol(host := access(sshd))

            assert (await gateway.output(host, "pwd")).startswith(str(deep))


async def test_a_new_bundle_replaces_the_shim_and_the_job_runs_on(database, sshd):
    host, newer = access(sshd), io.BytesIO(BUNDLE)
    with zipfile.ZipFile(newer, "a") as archive:
        archive.writestr("skerry_agent/new.py", "")
    async with running_gateway(database) as gateway:
        await gateway.enrol(host)
        job = await gateway.start(host, f"{wait_for_file(sshd.home / 'go')}; echo done")
    before = (shim_pid(sshd), (sshd.agent_dir / "agent.pyz").stat().st_ino)
    async with running_gateway(database) as gateway:
        await gateway.state(host, "connected")
    assert (shim_pid(sshd), (sshd.agent_dir / "agent.pyz").stat().st_ino) == before

    async with running_gateway(database, bundle=newer.getvalue()) as gateway:
        await gateway.state(host, "connected")
        (sshd.home / "go").touch()

        assert (await gateway.end(job)).code == 0
        assert gateway.logs[job] == b"done\n"
    assert shim_pid(sshd) != before[0]
    assert (sshd.agent_dir / "live/agent.pyz").read_bytes() == newer.getvalue()


async def test_each_failure_to_log_in_has_its_own_reason(database, sshd, tmp_path, monkeypatch):
    def key(**options):
        return make_key(tmp_path / "key", **options).read_text()

    def resolve(name, *rest, **options):
        if name == "nowhere.invalid":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return getaddrinfo(name, *rest, **options)

    getaddrinfo = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with socket.socket() as closed, Sshd(settings={"AllowTcpForwarding": "no"}) as strict:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        cases = {
            "refused the key for user": access(sshd, private_key=key()),
            "protected by a passphrase": access(sshd, private_key=key(passphrase="hush-hush")),
            "not a usable private key": access(sshd, private_key="ssh-ed25519 AAAA"),
            "the port is closed": access(sshd, port=port),
            "is unknown": access(sshd, hostname="nowhere.invalid"),
            f"The jump host 127.0.0.1:{port} refused": access(sshd, jump=login(sshd, port=port)),
            "jump host cannot reach": access(sshd, jump=login(sshd), port=port),
            "jump host does not allow forwarding": access(sshd, jump=login(strict)),
            "does not allow forwarding to the agent": access(strict),
        }
        async with running_gateway(database) as gateway:
            await gateway.update(*cases.values())
            await gateway.enrol(well := access(sshd))

            for expected, host in cases.items():
                assert expected in await gateway.why_unreachable(host)
            assert await gateway.output(well, "echo well") == "well\n"
            await eventually(lambda: not strict.agent_dir.exists())


async def test_a_host_that_says_nothing_times_out(database, sshd, monkeypatch):
    monkeypatch.setattr(ssh_login, "LOGIN_SECONDS", 0.2)
    sshd.freeze()
    async with running_gateway(database) as gateway:
        assert "did not answer within" in await gateway.why_unreachable(access(sshd))


async def test_a_missing_or_old_python_is_named(database):
    with Sshd(python=None) as sshd:
        async with running_gateway(database) as gateway:
            missing = await gateway.why_unreachable(access(sshd))
            pretend = 'import sys; sys.version_info = (3, 6, 9); exec(sys.argv[1])" "$4'
            (sshd.bin / "python3").write_text(f'#!/bin/sh\n{tool("python3.9")} -c "{pretend}"')
            (sshd.bin / "python3").chmod(0o755)
            old = await gateway.why_unreachable(access(sshd))

    assert "No Python was found" in missing
    assert "too old: 3.6. Install Python 3.9" in old


async def test_a_folder_that_is_unwritable_or_in_other_use_is_left_alone(database):
    with Sshd(ordinary_user=True) as sshd:
        async with running_gateway(database) as gateway:
            sshd.agent_dir.parent.mkdir(mode=0o555)
            unwritable = await gateway.why_unreachable(first := access(sshd))
            await gateway.update(disconnect=[first])
            sshd.agent_dir.parent.chmod(0o755)
            sshd.agent_dir.mkdir()
            (sshd.agent_dir / "thesis.tex").touch()
            occupied = await gateway.why_unreachable(access(sshd))

        assert f"{sshd.agent_dir} cannot be written: Permission denied" in unwritable
        assert "holds other files" in occupied
        assert [path.name for path in sshd.agent_dir.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(("changed", "kind"), [("host", "ed25519"), ("jump host", "ecdsa")])
async def test_a_changed_host_key_is_refused_until_the_instance_is_deleted(
    database, sshd, changed, kind
):
    with Sshd() as jump:
        host, suspect = access(sshd, jump=login(jump)), sshd if changed == "host" else jump
        async with running_gateway(database) as gateway:
            await gateway.enrol(host)
        suspect.change_host_key(kind)
        host.version += 1
        async with running_gateway(database) as gateway:
            reason = await gateway.why_unreachable(host)

            assert f"The host key of {changed} 127.0.0.1:{suspect.port} has changed" in reason
            assert "skerry fleet delete FLEET --instance NAME --force" in reason
            assert suspect.logins() == 0
            await gateway.update(disconnect=[host])
            assert (await gateway.enrol(access(sshd, jump=login(jump)))).cpus


async def test_only_a_newer_version_makes_a_new_connection(database, sshd):
    host = access(sshd, env={"N": "1"})
    newer = access(sshd, env={"N": "2"})
    newer.instance_id, newer.version = host.instance_id, 2
    async with running_gateway(database) as gateway:
        for given, expected in ((host, 1), (host, 1), (newer, 2), (host, 2)):
            await gateway.update(given)

            assert await gateway.output(host, "echo $N") == f"{expected}\n"
            assert sshd.logins() == expected
    async with running_gateway(database) as gateway:
        assert await gateway.output(host, "echo $N") == "2\n"


async def test_a_host_has_one_owner_and_is_taken_over_once_that_is_gone(database, sshd):
    owner, rival, leaver = access(sshd, label="a-0 in fleet a"), access(sshd), access(sshd)
    async with running_gateway(database) as gateway:
        before = await gateway.enrol(owner)
        job = await gateway.start(owner, "echo $$; exec sleep 1000")
        process = processes.look_up(int(await eventually(lambda: gateway.logs[job])))

        assert "already enrolled as a-0 in fleet a" in await gateway.why_unreachable(rival)
        await gateway.update(leaver, remove=[leaver])
        await gateway.state(leaver, "removed")
        assert processes.is_alive(process)

        await gateway.update(disconnect=[owner])
        after = (await gateway.state(rival, "connected")).connected
        assert await gateway.output(rival, "echo mine") == "mine\n"
        assert not processes.is_alive(process)
        assert after.host_id != before.host_id
        assert gateway.runs_heard[job].instance_id == owner.instance_id


async def test_another_installations_host_is_not_touched(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(access(sshd, label="theirs"))
    pid = shim_pid(sshd)
    async with database.transaction() as tx:
        await tx.execute(update(host_owner).values(id=func.gen_random_uuid()))
        await tx.execute(delete(hosts))

    async with running_gateway(database, bundle=BUNDLE + b"\0") as gateway:
        reason = await gateway.why_unreachable(host := access(sshd))
        await gateway.update(remove=[host])
        await gateway.state(host, "removed")

    assert "enrolled as theirs by another Skerry server" in reason
    assert (shim_pid(sshd), (sshd.agent_dir / "agent.pyz").read_bytes()) == (pid, BUNDLE)


async def test_removal_waits_for_the_host_and_its_journal_and_is_final(database, sshd):
    host = access(sshd)
    async with running_gateway(database, consumers=["hosts"]) as gateway:
        await gateway.enrol(host)
        job = await gateway.start(host, "mkdir -p a/b; chmod 0 a; echo last words")
        sshd.cut()
        await gateway.update(host, remove=[host])
        await gateway.state(host, "unreachable")
        sshd.restore()
        await gateway.state(host, "connected")
    async with running_gateway(database) as gateway:
        await gateway.state(host, "removed")

        assert gateway.logs[job] == b"last words\n"
        assert (sshd.agent_dir.exists(), sshd.agent_processes()) == (False, [])
        await eventually(lambda: sshd.connections() == 0)
    logins = sshd.logins()
    async with running_gateway(database) as gateway:
        await gateway.update(host, remove=[host])
        await gateway.state(host, "removed")

        assert sshd.logins() == logins
        host.version += 1
        assert (await gateway.enrol(host)).cpus
