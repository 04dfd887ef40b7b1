"""Renting machines and giving them back, with the example provider."""

import json

import pytest

from skerry.fleets.v1.fleets_pb2 import INSTANCE_STATUS_IDLE
from skerry.runs.v1.runs_pb2 import (
    ATTEMPT_REASON_INTERRUPTED,
    RUN_STATUS_DONE,
    RUN_STATUS_PROVISIONING,
    RUN_STATUS_STOPPED,
)
from tests.support.provider import ExampleProvider, RentedFleet
from tests.support.system import System, last_attempt, unique_name
from tests.support.waiting import until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with ExampleProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def system(tmp_path_factory, provider):
    with System(tmp_path_factory.mktemp("home"), provider.config) as system:
        yield system
        assert system.logged_errors() == []


def task_file(command, **keys):
    return json.dumps({"type": "task", "name": unique_name(), "commands": [command], **keys})


def planned(system, text):
    plan = json.loads(system.skerry("plan", "-f", "-", "--json", stdin=text.encode()).stdout)
    return [what(offer) for offer in plan["offers"] if offer["available"]]


def what(offer):
    return offer["instance_type"], offer["region"], offer["spot"]


def test_a_run_rents_the_plans_first_offer_which_goes_once_it_is_idle(system, provider):
    with RentedFleet(
        system, provider, nodes="0..2", idle_duration="1s", spot_policy="auto"
    ) as fleet:
        text = task_file("echo $CUDA_VISIBLE_DEVICES", resources={"gpu": 1}, spot_policy="auto")
        offers = planned(system, text)
        assert offers[:2] == [("l4-1", "here", True), ("l4-1", "here", False)]
        assert fleet.orders() == []

        applied = system.skerry("apply", "-f", "-", "-y", stdin=text.encode())

        assert applied.stdout.startswith(b"GPU-")
        assert [what(order) for order in fleet.orders()] == offers[:1]
        until(lambda: not fleet.instances(), "the idle machine to be given back")
        assert provider.machines() == {}
        assert provider.processes() == []
        assert float(system.finish(system.client.get_run(json.loads(text)["name"])).cost_usd) > 0


def test_a_stock_out_falls_through_to_the_second_offer(system, provider):
    with RentedFleet(system, provider, nodes="0..1", idle_duration="1h") as fleet:
        text = task_file("echo $CUDA_VISIBLE_DEVICES", resources={"gpu": "H100:1.."})
        first, second = planned(system, text)
        provider.sell_out(first[0])

        run = system.finish(system.client.apply_run(text))

        assert run.status == RUN_STATUS_DONE
        assert [what(order) for order in fleet.orders()] == [first, second]
        assert first not in planned(system, text)
        (machine,) = fleet.instances()
        assert list(provider.machines()) == [machine.id]


def test_a_second_run_reuses_the_idle_machine(system, provider):
    with RentedFleet(system, provider, nodes="0..2", idle_duration="1h") as fleet:
        first = system.finish(system.client.apply_run(task_file("true")))
        until(lambda: fleet.instances()[0].status == INSTANCE_STATUS_IDLE)

        second = system.finish(system.client.apply_run(task_file("true")))

        assert last_attempt(second).instance == last_attempt(first).instance
        assert len(fleet.orders()) == 1


def test_a_run_stopped_while_its_machine_is_made_leaves_none(system, provider):
    with RentedFleet(system, provider, nodes="0..1", idle_duration="1s") as fleet:
        provider.hold_replies("create")
        run = system.client.apply_run(task_file("true"))
        until(provider.machines, "the machine")
        until(lambda: system.client.get_run(run.id).status == RUN_STATUS_PROVISIONING)

        system.client.stop_run(run.id)

        assert system.finish(run, priced=False).status == RUN_STATUS_STOPPED
        provider.release_replies("create")
        until(lambda: not fleet.instances(), "the machine to be given back")
        assert provider.machines() == {}


@pytest.mark.faults
def test_a_crash_just_after_the_provider_creates_rents_one_machine(system, provider):
    with RentedFleet(system, provider, nodes="0..3", idle_duration="1h") as fleet:
        provider.hold_replies("create")
        run = system.client.apply_run(task_file("true"))
        made = until(provider.machines, "the machine")

        killed = system.kill("fleets")
        provider.release_replies("create")

        system.until_replaced("fleets", killed)
        assert system.finish(run).status == RUN_STATUS_DONE
        assert [one.id for one in fleet.instances()] == list(provider.machines()) == list(made)


@pytest.mark.faults
def test_a_machine_that_vanishes_interrupts_its_job_and_is_replaced(system, provider):
    with RentedFleet(system, provider, nodes=1) as fleet:
        run = system.start(task_file("sleep 1000"))
        (lost,) = provider.machines()

        provider.vanish(lost)

        assert last_attempt(system.finish(run)).reason == ATTEMPT_REASON_INTERRUPTED
        until(lambda: [one.status for one in fleet.instances()] == [INSTANCE_STATUS_IDLE])
        assert [one.id for one in fleet.instances()] == list(provider.machines()) != [lost]
