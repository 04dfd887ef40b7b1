"""The command backend, on programs that behave and misbehave."""

import asyncio
import json
import shlex

import psutil
import pytest

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.backends import BackendSettings
from skerry_fleets.backends.command import CommandBackend
from skerry_fleets.backends.messages import MAX_MESSAGE_CHARACTERS
from skerry_fleets.backends.protocol import (
    Denied,
    MachineState,
    NoCapacity,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)
from tests.support.waiting import PATIENCE, eventually, until

ORDER = Order("m1", Offer(instance_type="big", region="north", spot=True), "ssh-ed25519 AAAA")
RUNNING = {"id": "m1", "state": "running", "host": "127.0.0.1", "port": 22, "user": "me"}


@pytest.fixture
def backend(tmp_path):
    def with_script(script, **options):
        command = ["/bin/sh", "-c", script, "sh"]
        options = {"command": command, "directory": str(tmp_path), **options}
        return CommandBackend(BackendSettings("lab", "command", "", options=options), "ours")

    return with_script


def answering(answer):
    return f"printf %s {shlex.quote(json.dumps(answer))}"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_the_program_gets_the_order_and_none_of_our_settings(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("SKERRY_TOKEN", "ours")
    monkeypatch.setenv("LAB_TOKEN", "theirs")
    tags = {"team": '$(touch x) "é"\n'}
    script = f'cat > request; echo "$1 $SKERRY_TOKEN $LAB_TOKEN" > seen; {answering(RUNNING)}'

    machine = await backend(script).create(Order("m1", ORDER.offer, "key", tags=tags))

    assert machine == ProviderMachine("m1", MachineState.RUNNING, "127.0.0.1", 22, "me")
    assert (tmp_path / "seen").read_text() == "create  theirs\n"
    request = json.loads((tmp_path / "request").read_text())
    fixed = {"installation": "ours", "id": "m1", "instance_type": "big", "region": "north"}
    assert request == request | fixed | {"spot": True, "public_key": "key", "tags": tags}


async def test_exit_75_is_a_stock_out_only_for_create(backend):
    sold_out = backend("echo None left. >&2; exit 75")
    with pytest.raises(NoCapacity, match=r"^None left\.$"):
        await sold_out.create(ORDER)
    with pytest.raises(OutcomeUnknown, match="`list` exited with 75: None left"):
        await sold_out.list()
    with pytest.raises(OutcomeUnknown, match="`delete` exited with 75"):
        await sold_out.delete("m1", None)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"{answering(RUNNING)}; exit 1", "exited with 1"),
        ("kill -9 $$", "died of signal 9"),
        ("yes", "printed more than 16 MB"),
        ("true", "one JSON object"),
        (f"echo Creating...; {answering(RUNNING)}", "one JSON object"),
        (answering([RUNNING]), "one JSON object"),
        (answering(RUNNING | {"id": "m2"}), "`id` must be the one"),
        (answering(RUNNING | {"state": ["up"]}), "`state` must be"),
        (answering(RUNNING | {"port": "22"}), "`port` must be a number"),
        (answering(RUNNING | {"port": True}), "`port` must be a number"),
        (answering(RUNNING | {"host": "a b"}), "`host` must be"),
    ],
)
async def test_any_other_ending_of_create_is_an_unknown_outcome(backend, script, cause):
    with pytest.raises(OutcomeUnknown, match=cause):
        await backend(script).create(ORDER)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        answering({}),
        answering({"machines": None}),
        answering({"machines": [RUNNING, {"state": "running"}]}),
        f"{answering({'machines': [RUNNING]})} | head -c 30",
        f"{answering({'machines': []})}; exit 1",
    ],
)
async def test_a_listing_that_may_be_incomplete_is_never_absence(backend, script):
    with pytest.raises(OutcomeUnknown):
        await backend(script).find("m2", None)


async def test_a_badly_described_machine_exists_and_hides_no_other(backend):
    listing = answering({"machines": [{"id": "m0", "state": "stopped"}, RUNNING]})

    states = {one.id: one.state for one in await backend(listing).list()}

    assert states == {"m0": MachineState.PENDING, "m1": MachineState.RUNNING}


async def test_a_message_is_the_end_of_standard_error_made_safe_to_show(backend):
    script = r"seq 9000 >&2; printf '\033[31mbad\007\r\nkey \377' >&2; echo secret; exit 2"
    with pytest.raises(OutcomeUnknown) as failure:
        await backend(script).list()

    message = str(failure.value)
    assert message.endswith("9000 bad key \ufffd")
    assert len(message) < MAX_MESSAGE_CHARACTERS + 50
    assert "secret" not in message


async def test_a_program_that_cannot_start_did_nothing(backend, tmp_path):
    with pytest.raises(Denied, match=r"No such file.*config\.yml"):
        await backend("", command=[str(tmp_path / "missing")]).create(ORDER)


async def test_a_program_that_hangs_is_an_unknown_outcome(backend):
    with pytest.raises(OutcomeUnknown, match=r"`timeout` of 0\.1 s"):
        await backend("sleep 1000", timeout=0.1).create(ORDER)


async def test_a_call_that_is_given_up_ends_the_programs_children(backend, tmp_path):
    call = asyncio.create_task(backend("sleep 1000 & echo $! > pid; wait").create(ORDER))
    pid = tmp_path / "pid"
    child = int(await eventually(lambda: pid.exists() and pid.read_text()))

    call.cancel()

    await asyncio.wait([call])
    await eventually(lambda: has_ended(child), "the child to end")


async def test_a_call_that_is_given_up_as_the_program_starts_ends_its_children(backend, tmp_path):
    us, pid = psutil.Process(), tmp_path / "pid"
    before = set(us.children())
    call = asyncio.create_task(backend("sleep 1000 & echo $! > pid; wait").create(ORDER))
    while not set(us.children()) - before:
        await asyncio.sleep(0)
    # This blocks the loop, which has yet to connect the program's pipes.
    child = int(until(lambda: pid.exists() and pid.read_text()))

    call.cancel()

    await asyncio.wait([call], timeout=PATIENCE)
    assert call.cancelled()
    await eventually(lambda: has_ended(child), "the child to end")


async def test_a_daemon_that_keeps_the_pipes_neither_delays_the_answer_nor_dies(backend, tmp_path):
    script = f"sleep 1000 & echo $! > pid; {answering(RUNNING)}"

    machine = await backend(script, timeout=1000).create(ORDER)

    daemon = int((tmp_path / "pid").read_text())
    assert not has_ended(daemon)
    psutil.Process(daemon).kill()
    assert machine.id == "m1"
