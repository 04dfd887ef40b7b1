import base64
import io
import subprocess

import pytest
from sqlalchemy import select

from skerry.gateway.v1.gateway_pb2 import GetSshAccessRequest
from skerry.public_keys import BadPublicKey, read_public_key, read_public_key_file
from skerry_chassis.errors import ApiError
from skerry_chassis.sealing import Sealer
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.servicers import AccessServicer
from skerry_gateway.identity.tables import installation
from tests.access.team import make_key, refused


def line(kind, *fields):
    wire = b"".join(len(each).to_bytes(4) + each for each in (kind.encode(), *fields))
    return f"{kind} {base64.b64encode(wire).decode()}"


@pytest.mark.parametrize("options", ["-t ed25519", "-t ecdsa -b 521", "-t rsa -b 2048"])
def test_a_key_has_openssh_s_fingerprint_and_one_owner(team, tmp_path, options):
    _, public = make_key(tmp_path, *options.split())
    (ann, hers), (_, his) = team.user(), team.user()
    listed = subprocess.run(["ssh-keygen", "-lf", public], capture_output=True, text=True)

    key = hers.add_ssh_key(public.read_text())

    assert (key.fingerprint, key.comment) == (listed.stdout.split()[1], "ann at home")
    assert hers.add_ssh_key(key.public_key) == key
    assert list(team.admin.list_ssh_keys(ann)) == [key]
    assert list(his.list_ssh_keys()) == []
    with refused("SSH_KEY_TAKEN") as caught:
        his.add_ssh_key(key.public_key)
    assert ann not in caught.value.message
    with refused("PERMISSION_DENIED"):
        his.add_ssh_key(key.public_key, ann)
    with refused("SSH_KEY_NOT_FOUND"):
        his.delete_ssh_key(key.fingerprint)
    hers.delete_ssh_key(key.fingerprint)
    assert list(hers.list_ssh_keys()) == []


def test_unfit_keys_are_refused_with_the_remedy_and_never_repeated(team, tmp_path):
    private, public = make_key(tmp_path)
    good = public.read_text()
    body = "".join(private.read_text().splitlines()[1:-1])
    for text, words in [
        (private.read_text(), "private key"),
        (body, "private key"),
        (line("ssh-dss", b"p", b"q", b"g", b"y"), "DSA"),
        (make_key(tmp_path, "-t", "rsa", "-b", "1024")[1].read_text(), "1024 bits"),
        (line("ssh-rsa", b"\x01\x00\x01", b"\0\0" + b"\xff" * 256), "damaged"),
        (line("ecdsa-sha2-nistp256", b"nistp256", b"\x04" + b"\x01" * 64), "damaged"),
        (good[:60], "damaged"),
        (good.replace("ssh-ed25519", "ssh-rsa"), "damaged"),
        (f"no-pty {good}", "options"),
        (good + good, "several"),
        ("", "empty"),
    ]:
        with refused("INVALID_FIELD") as caught:
            team.admin.add_ssh_key(text)
        assert words in caught.value.message
        assert "AAAA" not in caught.value.message


def test_a_security_key_is_accepted(team):
    key = line("sk-ssh-ed25519@openssh.com", bytes(range(32)), b"ssh:")

    assert team.admin.add_ssh_key(key).public_key == key


def test_a_file_may_be_saved_as_editors_and_windows_do(tmp_path):
    text = make_key(tmp_path)[1].read_text()
    for data in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        f"# my laptop\n\n  {text}\n\n".encode(),
        text.replace(" ", "\t", 2).encode(),
    ]:
        assert read_public_key_file(io.BytesIO(data)) == read_public_key(text)
    with open("/dev/zero", "rb") as endless, pytest.raises(BadPublicKey, match="too long"):
        read_public_key_file(endless)


async def test_the_host_key_is_sealed_and_shown_only_with_a_front_door(open_database, monkeypatch):
    identities = Identities(await open_database("gateway"), Sealer(bytes(32)))
    await identities.bootstrap()
    servicer = AccessServicer(identities)

    monkeypatch.delenv("SKERRY_SSH_LISTEN", raising=False)
    with pytest.raises(ApiError) as caught:
        await servicer.GetSshAccess(GetSshAccessRequest(), None)
    monkeypatch.setenv("SKERRY_SSH_LISTEN", "127.0.0.1:7422")
    access = await servicer.GetSshAccess(GetSshAccessRequest(), None)

    assert caught.value.reason == "SSH_DISABLED"
    assert (access.address, access.host_key.split()[0]) == ("127.0.0.1:7422", "ssh-ed25519")
    assert b"OPENSSH" not in (await identities.database.execute(select(installation)))[0][2]
    assert await identities.holder_of_key(base64.b64decode(access.host_key.split()[1])) is None
